/* Any bytes as weights of each format. If they open, the tensors lie within them, and a block is part of its whole. */
#undef NDEBUG
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_file.h"

static bd_range random_part(int64_t size, uint64_t seed) {
  const int64_t begin = bd_random_bits(seed, 0) % (size + 1);
  return (bd_range){begin, bd_random_bits(seed, 1) % (size - begin + 1)};
}

/* Has no byte to spare, so that the sanitiser sees any write past it. */
static char *read_block(const bd_stored_tensor *tensor, const bd_slice *slice, bd_dtype dtype) {
  char *block = malloc(slice->part[0].count * slice->part[1].count * bd_dtype_size(dtype));
  const bd_status status = bd_stored_read(tensor, slice, dtype, block);
  assert(block && status == BD_OK);
  return block;
}

static void check_slices(const bd_stored_tensor *tensor, uint64_t seed) {
  const int64_t rows = tensor->dims > 0 ? tensor->shape[0] : 1, columns = tensor->dims > 1 ? tensor->shape[1] : 1;
  bd_slice slice = {tensor->dims > 1 ? 2 : 1, {rows, columns}, {{0, rows}, {0, columns}}};
  const bd_dtype dtype = seed % BD_I32;
  if (bd_stored_read(tensor, &slice, dtype, NULL) != BD_OK) return;

  char *whole = read_block(tensor, &slice, dtype);
  const bd_range down = slice.part[0] = random_part(rows, seed), across = slice.part[1] = random_part(columns, ~seed);
  char *block = read_block(tensor, &slice, dtype);
  const size_t size = bd_dtype_size(dtype), row_bytes = across.count * size;
  for (int64_t row = 0; row_bytes && row < down.count; row++)
    assert(!memcmp(block + row * row_bytes, whole + ((down.begin + row) * columns + across.begin) * size, row_bytes));
  free(block);
  free(whole);
}

static void check_file(const char *path, bd_tensor_lister *list, const uint8_t *data, size_t size) {
  bd_arena arena = {0};
  bd_tensor_file file;
  if (bd_tensor_file_open(&arena, path, list, &file) == BD_OK) {
    for (const bd_stored_tensor *tensor = file.tensors; tensor < file.tensors + file.count; tensor++) {
      const bd_range bytes = tensor->bytes;
      assert(bytes.begin > 0 && bytes.count >= 0 && bytes.begin + bytes.count <= (int64_t)size);
      check_slices(tensor, bd_random_seed(tensor->name) + data[size - 1]);
    }
    bd_tensor_file_close(&file);
  } else {
    assert(strstr(bd_error(), path));
  }
  bd_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bd_path path;
  const int descriptor = memfd_create("weights", 0);
  if (bd_path_printf(path, "/proc/self/fd/%d", descriptor) != BD_OK || bd_write(descriptor, path, data, size) != BD_OK)
    abort();
  check_file(path, bd_safetensors_list, data, size);
  check_file(path, bd_torch_file_list, data, size);
  close(descriptor);
  return 0;
}
