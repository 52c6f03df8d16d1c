#include "checkpoint/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/settings.h"

enum { MAX_HEADER_BYTES = 100000000 }; /* the format's own limit */

static bd_status read_header(bd_arena *arena, const bd_tensor_file *file, const bd_json **header, int64_t *data_start) {
  uint64_t size;
  BD_CHECK(bd_read_at(file->descriptor, file->path, &size, sizeof size, 0));
  if (size > MAX_HEADER_BYTES)
    return bd_fail(BD_ERR_MODEL, "%s is not a safetensors file: it does not start with a header's size", file->path);
  *data_start = (int64_t)(sizeof size + size);
  if (*data_start > file->size)
    return bd_fail(BD_ERR_MODEL, "%s ends inside its header, at byte %" PRId64 ": %s", file->path, file->size,
                   BD_CUT_OFF);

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
  if (!bd_stored_dtype(tensor, &dtype)) return BD_OK; /* It is never read. */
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

static bd_status check_places(bd_tensor_file *file, int64_t data_start) {
  qsort(file->tensors, file->count, sizeof *file->tensors, by_place);
  int64_t end = data_start;
  for (const bd_stored_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
    if (tensor->bytes.begin != end)
      return bd_fail(BD_ERR_MODEL, "%s has a damaged header: %s %s", file->path, tensor->name,
                     tensor->bytes.begin < end ? "overlaps another tensor" : "follows a gap");
    end += tensor->bytes.count;
  }
  if (end == file->size) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s has %" PRId64 " bytes, but its header describes %" PRId64 ": %s", file->path,
                 file->size, end, end > file->size ? BD_CUT_OFF : "it is damaged");
}

bd_status bd_safetensors_list(bd_arena *arena, bd_tensor_file *file) {
  const bd_json *header;
  int64_t data_start;
  BD_CHECK(read_header(arena, file, &header, &data_start));
  BD_CHECK(BD_NEW(arena, file->tensors, header->count));
  BD_JSON_EACH (item, header) {
    if (strcmp(item->key.data, "__metadata__") == 0) continue;
    bd_stored_tensor *tensor = &file->tensors[file->count++];
    tensor->file = file;
    const bd_status status = read_entry(arena, item, data_start, tensor);
    if (status != BD_OK) return bd_fail(status, "%s has a damaged header: %s", file->path, bd_error());
  }
  return check_places(file, data_start);
}
