#include "checkpoint/tensor_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files of weights are little-endian");

enum { PIECE_BYTES = 256 << 10 }; /* stays in the L2 cache between its read and its conversion */

static bd_status read_contents(bd_arena *arena, bd_tensor_lister *list, bd_tensor_file *file) {
  struct stat info;
  if (file->descriptor < 0 || fstat(file->descriptor, &info)) return bd_fail_on("read", file->path);
  file->size = info.st_size;
  char start[8];
  if (file->size < (int64_t)sizeof start)
    return bd_fail(BD_ERR_MODEL, "%s has only %" PRId64 " bytes: " BD_CUT_OFF, file->path, file->size);
  BD_CHECK(bd_read_at(file->descriptor, file->path, start, sizeof start, 0));
  if (memcmp(start, "version ", sizeof start) == 0)
    return bd_fail(BD_ERR_MODEL, "%s is a Git LFS pointer, not the weights: run `git lfs pull` there", file->path);
  BD_CHECK(list(arena, file));
  posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
  return BD_OK;
}

bd_status bd_tensor_file_open(bd_arena *arena, const char *path, bd_tensor_lister *list, bd_tensor_file *file) {
  *file = (bd_tensor_file){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
  const bd_status status = read_contents(arena, list, file);
  if (status != BD_OK) bd_tensor_file_close(file);
  return status;
}

void bd_tensor_file_close(bd_tensor_file *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  file->descriptor = -1;
}

bool bd_stored_dtype(const bd_stored_tensor *tensor, bd_dtype *out) {
  static const char *const names[] = {[BD_F32] = "F32", [BD_F16] = "F16", [BD_BF16] = "BF16"};
  for (*out = 0; *out < BD_COUNT(names); ++*out)
    if (strcmp(tensor->type, names[*out]) == 0) return true;
  return false;
}

static void print_shape(bd_buffer *text, const int64_t *shape, size_t dims) {
  bd_buffer_printf(text, "[");
  for (size_t d = 0; d < dims; d++) bd_buffer_printf(text, "%s%" PRId64, d ? ", " : "", shape[d]);
  bd_buffer_printf(text, "]");
}

static bd_status check_shape(const bd_stored_tensor *tensor, const bd_slice *slice) {
  if (tensor->dims == (size_t)slice->dims && memcmp(tensor->shape, slice->shape, tensor->dims * sizeof(int64_t)) == 0)
    return BD_OK;
  bd_buffer shapes = {0};
  print_shape(&shapes, tensor->shape, tensor->dims);
  bd_buffer_printf(&shapes, ", but the model's settings call for ");
  print_shape(&shapes, slice->shape, slice->dims);
  bd_set_error("%s: %s has shape %.*s", tensor->file->path, tensor->name, (int)shapes.size, shapes.data);
  bd_buffer_free(&shapes);
  return BD_ERR_MODEL;
}

/* A matrix in a file is lines of adjacent elements: its rows, or its columns if it was saved transposed. */
typedef struct {
  bd_dtype dtype;
  bool transposed;
  int64_t width, pitch; /* a line's elements, and those from its start to the next one's */
} layout;

static bd_status find_layout(const bd_stored_tensor *tensor, const int64_t shape[2], layout *out) {
  if (!bd_stored_dtype(tensor, &out->dtype))
    return bd_fail(BD_ERR_MODEL, "%s: %s has type %s, which is not supported (supported: F32, F16, BF16)",
                   tensor->file->path, tensor->name, tensor->type);
  const int64_t *strides = tensor->strides ? tensor->strides : (const int64_t[]){shape[1], 1};
  out->transposed = shape[1] > 1 && strides[1] != 1;
  const int across = out->transposed, along = !across;
  out->width = shape[along];
  out->pitch = shape[across] > 1 ? strides[across] : out->width;
  if (out->pitch >= out->width && (out->width <= 1 || strides[along] == 1)) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s: %s has strides that are not supported; save it after contiguous()",
                 tensor->file->path, tensor->name);
}

/* `from` is [columns, rows], and `to` is [rows, columns] within a matrix of `to_width` columns. */
static void transpose(char *to, int64_t to_width, const char *from, int64_t rows, int64_t columns, size_t size) {
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t column = 0; column < columns; column++) {
      const int64_t source = column * rows + row, target = row * to_width + column;
      if (size == sizeof(uint32_t))
        ((uint32_t *)to)[target] = ((const uint32_t *)from)[source];
      else
        ((uint16_t *)to)[target] = ((const uint16_t *)from)[source];
    }
  }
}

bd_status bd_stored_read(const bd_stored_tensor *tensor, const bd_slice *slice, bd_dtype dtype, void *out) {
  layout stored;
  BD_CHECK(check_shape(tensor, slice));
  BD_CHECK(find_layout(tensor, slice->shape, &stored));
  const bd_range lines = slice->part[stored.transposed], kept = slice->part[!stored.transposed];
  if (!out || !lines.count || !kept.count) return BD_OK;

  const bd_tensor_file *file = tensor->file;
  const int64_t size = bd_dtype_size(stored.dtype), pitch = stored.pitch * size,
                start = tensor->bytes.begin + lines.begin * pitch, kept_bytes = kept.count * bd_dtype_size(dtype);
  const bool is_dense = kept.count == stored.pitch;
  if (is_dense && !stored.transposed && stored.dtype == dtype)
    return bd_read_at(file->descriptor, file->path, out, lines.count * pitch, start);

  /* Whole lines even for a few elements: on a network file system, one long read beats many short ones. */
  bd_status status = BD_OK;
  const int64_t most = bd_min(lines.count, bd_max(1, PIECE_BYTES / pitch));
  char *piece = malloc((most - 1) * pitch + stored.width * size);
  char *columns = stored.transposed ? malloc(most * kept_bytes) : NULL;
  if (!piece || (stored.transposed && !columns))
    BD_TRY(bd_fail(BD_ERR_MEMORY, "out of memory while reading %s", file->path));
  for (int64_t line = 0; line < lines.count; line += most) {
    const int64_t count = bd_min(most, lines.count - line);
    BD_TRY(bd_read_at(file->descriptor, file->path, piece, (count - 1) * pitch + stored.width * size,
                      start + line * pitch));
    char *to = columns ? columns : (char *)out + line * kept_bytes;
    const int64_t runs = is_dense ? 1 : count, length = count * kept.count / runs;
    for (int64_t run = 0; run < runs; run++)
      bd_convert(to + run * kept_bytes, dtype, piece + run * pitch + kept.begin * size, stored.dtype, length);
    if (columns)
      transpose((char *)out + line * bd_dtype_size(dtype), lines.count, columns, kept.count, count,
                bd_dtype_size(dtype));
  }
done:
  free(columns);
  free(piece);
  return status;
}
