#include "checkpoint/safetensors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/settings.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

enum {
  MAX_HEADER_BYTES = 100000000, /* the format's own limit */
  PIECE_BYTES = 256 << 10,      /* stays in the L2 cache between its read and its conversion */
};

static const char cut_off[] = "it is probably cut off; copy or download it again";

static bool float_type(const bd_stored_tensor *tensor, bd_dtype *out) {
  static const char *const names[] = {[BD_F32] = "F32", [BD_F16] = "F16", [BD_BF16] = "BF16"};
  for (*out = 0; *out < BD_COUNT(names); ++*out)
    if (strcmp(tensor->type, names[*out]) == 0) return true;
  return false;
}

static bd_status read_header(bd_arena *arena, const bd_safetensors *file, int64_t file_bytes, const bd_json **header,
                             int64_t *data_start) {
  uint64_t size;
  if (file_bytes < (int64_t)sizeof size)
    return bd_fail(BD_ERR_MODEL, "%s has only %" PRId64 " bytes: %s", file->path, file_bytes, cut_off);
  BD_CHECK(bd_read_at(file->descriptor, file->path, &size, sizeof size, 0));
  if (memcmp(&size, "version ", sizeof size) == 0)
    return bd_fail(BD_ERR_MODEL, "%s is a Git LFS pointer, not the weights: run `git lfs pull` there", file->path);
  if (size > MAX_HEADER_BYTES)
    return bd_fail(BD_ERR_MODEL, "%s is not a safetensors file: it does not start with a header's size", file->path);
  *data_start = (int64_t)(sizeof size + size);
  if (*data_start > file_bytes)
    return bd_fail(BD_ERR_MODEL, "%s ends inside its header, at byte %" PRId64 ": %s", file->path, file_bytes, cut_off);

  char *text;
  BD_CHECK(BD_NEW(arena, text, size));
  BD_CHECK(bd_read_at(file->descriptor, file->path, text, size, sizeof size));
  if (bd_json_parse(arena, (bd_text){text, size}, header) != BD_OK)
    return bd_fail(BD_ERR_MODEL, "%s has a damaged header: %s", file->path, bd_error());
  if ((*header)->type != BD_JSON_OBJECT)
    return bd_fail(BD_ERR_MODEL, "%s has a damaged header: it is not an object", file->path);
  return BD_OK;
}

/* A list of whole numbers, each small enough for a double to hold exactly. */
static bd_status read_counts(bd_arena *arena, bd_settings *entry, const char *key, const int64_t **out, size_t *count) {
  const bd_json *list = bd_settings_require(entry, key, BD_JSON_ARRAY);
  int64_t *values;
  BD_CHECK(BD_NEW(arena, values, list->count));
  *out = values;
  *count = 0;
  BD_JSON_EACH (item, list) {
    if (bd_is_whole_number(item, 0, (INT64_C(1) << 53) - 1))
      values[(*count)++] = (int64_t)item->number;
    else
      bd_settings_fail(entry, "%s holds something that is not a possible size", key);
  }
  return entry->status;
}

static bd_status read_entry(bd_arena *arena, const bd_json *item, int64_t data_start, bd_stored_tensor *tensor) {
  bd_settings entry = {item->key.data, item, BD_OK};
  const int64_t *offsets;
  size_t offset_count;
  tensor->name = item->key.data;
  tensor->type = bd_settings_as_string(&entry, "dtype", bd_json_member(item, "dtype"));
  BD_CHECK(read_counts(arena, &entry, "shape", &tensor->shape, &tensor->dims));
  BD_CHECK(read_counts(arena, &entry, "data_offsets", &offsets, &offset_count));
  if (offset_count != 2 || offsets[0] > offsets[1])
    return bd_fail(BD_ERR_MODEL, "%s: data_offsets is not a start and an end", tensor->name);
  tensor->bytes = (bd_range){data_start + offsets[0], offsets[1] - offsets[0]};

  bd_dtype dtype;
  if (!float_type(tensor, &dtype)) return BD_OK; /* It is never read. */
  double needed = (double)bd_dtype_size(dtype); /* A double cannot wrap around, and is exact wherever it could match. */
  for (size_t d = 0; d < tensor->dims; d++) needed *= (double)tensor->shape[d];
  if (needed != (double)tensor->bytes.count)
    bd_settings_fail(&entry, "its shape needs %.15g bytes, but it has %" PRId64, needed, tensor->bytes.count);
  return entry.status;
}

static int by_place(const void *left, const void *right) {
  const bd_range *a = &((const bd_stored_tensor *)left)->bytes, *b = &((const bd_stored_tensor *)right)->bytes;
  const int64_t difference = a->begin != b->begin ? a->begin - b->begin : a->count - b->count;
  return (difference > 0) - (difference < 0);
}

static bd_status check_places(bd_safetensors *file, int64_t data_start, int64_t file_bytes) {
  qsort(file->tensors, file->count, sizeof *file->tensors, by_place);
  int64_t end = data_start;
  for (const bd_stored_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
    if (tensor->bytes.begin != end)
      return bd_fail(BD_ERR_MODEL, "%s has a damaged header: %s %s", file->path, tensor->name,
                     tensor->bytes.begin < end ? "overlaps another tensor" : "follows a gap");
    end += tensor->bytes.count;
  }
  if (end == file_bytes) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s has %" PRId64 " bytes, but its header describes %" PRId64 ": %s", file->path,
                 file_bytes, end, end > file_bytes ? cut_off : "it is damaged");
}

static bd_status read_contents(bd_arena *arena, bd_safetensors *file) {
  struct stat info;
  if (file->descriptor < 0 || fstat(file->descriptor, &info)) return bd_fail_on("read", file->path);
  const bd_json *header;
  int64_t data_start;
  BD_CHECK(read_header(arena, file, info.st_size, &header, &data_start));
  BD_CHECK(BD_NEW(arena, file->tensors, header->count));
  BD_JSON_EACH (item, header) {
    if (strcmp(item->key.data, "__metadata__") == 0) continue;
    bd_stored_tensor *tensor = &file->tensors[file->count++];
    tensor->file = file;
    const bd_status status = read_entry(arena, item, data_start, tensor);
    if (status != BD_OK) return bd_fail(status, "%s has a damaged header: %s", file->path, bd_error());
  }
  posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
  return check_places(file, data_start, info.st_size);
}

bd_status bd_safetensors_open(bd_arena *arena, const char *path, bd_safetensors *file) {
  *file = (bd_safetensors){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
  const bd_status status = read_contents(arena, file);
  if (status != BD_OK) bd_safetensors_close(file);
  return status;
}

void bd_safetensors_close(bd_safetensors *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  file->descriptor = -1;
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

bd_status bd_safetensors_read(const bd_stored_tensor *tensor, const bd_slice *slice, bd_dtype dtype, void *out) {
  const bd_safetensors *file = tensor->file;
  bd_dtype stored;
  if (!float_type(tensor, &stored))
    return bd_fail(BD_ERR_MODEL, "%s: %s has type %s, which is not supported (supported: F32, F16, BF16)", file->path,
                   tensor->name, tensor->type);
  BD_CHECK(check_shape(tensor, slice));
  const bd_range rows = slice->part[0], columns = slice->part[1];
  if (!out || !rows.count || !columns.count) return BD_OK;

  const int64_t row_bytes = slice->shape[1] * bd_dtype_size(stored),
                start = tensor->bytes.begin + rows.begin * row_bytes;
  const bool whole_rows = columns.count == slice->shape[1];
  if (whole_rows && stored == dtype)
    return bd_read_at(file->descriptor, file->path, out, rows.count * row_bytes, start);

  /* Whole rows even for a few columns: on a network file system, one long read beats many short ones. */
  bd_status status = BD_OK;
  const int64_t piece_rows = bd_min(rows.count, bd_max(1, PIECE_BYTES / row_bytes));
  char *piece = malloc(piece_rows * row_bytes), *to = out;
  if (!piece) return bd_fail(BD_ERR_MEMORY, "out of memory while reading %s", file->path);
  for (int64_t row = 0; row < rows.count; row += piece_rows) {
    const int64_t count = bd_min(piece_rows, rows.count - row);
    BD_TRY(bd_read_at(file->descriptor, file->path, piece, count * row_bytes, start + row * row_bytes));
    const int64_t runs = whole_rows ? 1 : count, length = count * columns.count / runs;
    for (int64_t run = 0; run < runs; run++, to += length * bd_dtype_size(dtype))
      bd_convert(to, dtype, piece + run * row_bytes + columns.begin * bd_dtype_size(stored), stored, length);
  }
done:
  free(piece);
  return status;
}
