#include "checkpoint/torch_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "checkpoint/pickle.h"
#include "checkpoint/zip.h"

enum {
  MAX_PICKLE_BYTES = 4 << 20, /* a tensor takes about 150 */
  MAX_TENSORS = 1 << 16,
  MAX_DIMS = 64,
};

typedef struct {
  const char *global, *name;
  int64_t size;
} storage_type;

static const storage_type storage_types[] = {
    {"torch.FloatStorage", "F32", 4},  {"torch.HalfStorage", "F16", 2}, {"torch.BFloat16Storage", "BF16", 2},
    {"torch.DoubleStorage", "F64", 8}, {"torch.LongStorage", "I64", 8}, {"torch.IntStorage", "I32", 4},
    {"torch.ShortStorage", "I16", 2},  {"torch.CharStorage", "I8", 1},  {"torch.ByteStorage", "U8", 1},
    {"torch.BoolStorage", "BOOL", 1},
};
static const char rebuild_tensor[] = "torch._utils._rebuild_tensor_v2";
static const char rebuild_parameter[] = "torch._utils._rebuild_parameter";

typedef struct {
  const char *key;
  const storage_type *type;
  int64_t elements;
  int64_t begin; /* in the file; 0 until it is found */
} storage;

typedef struct {
  bd_tensor_file *file;
  bd_arena scratch;
  const bd_pickled *dictionary;
  storage *storages; /* sorted by key */
  size_t storage_count;
} reader;

static const storage_type *type_named(const char *global) {
  for (size_t i = 0; i < BD_COUNT(storage_types); i++)
    if (strcmp(global, storage_types[i].global) == 0) return &storage_types[i];
  return NULL;
}

static bool is_known(const char *global) {
  return type_named(global) || strcmp(global, rebuild_tensor) == 0 || strcmp(global, rebuild_parameter) == 0;
}

static bool is_count(const bd_pickled *value) { return value->kind == BD_PICKLED_INTEGER && value->integer >= 0; }

static bool is_call(const bd_pickled *value, const char *function) {
  return value->kind == BD_PICKLED_CALL && strcmp(value->text, function) == 0 && value->count > 0;
}

/* ("storage", type, key, device, elements), and in the older layout a sixth item that is None. */
static bd_status describe_storage(const reader *r, const bd_pickled *reference, storage *out) {
  bd_pickled *const *id = reference->items;
  const bool is_whole = reference->count == 5 || (reference->count == 6 && id[5]->kind == BD_PICKLED_NONE);
  const storage_type *type = is_whole && id[1]->kind == BD_PICKLED_GLOBAL ? type_named(id[1]->text) : NULL;
  if (!type || id[2]->kind != BD_PICKLED_STRING || !is_count(id[4]))
    return bd_fail(BD_ERR_MODEL, "its pickle refers to something that is not a whole storage");
  *out = (storage){id[2]->text, type, id[4]->integer, 0};
  if (out->elements <= r->file->size / type->size) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "storage %s is larger than the file: " BD_CUT_OFF, out->key);
}

static int by_key(const void *left, const void *right) {
  return strcmp(((const storage *)left)->key, ((const storage *)right)->key);
}

static storage *find_storage(const reader *r, const char *key) {
  return bsearch(&(storage){.key = key}, r->storages, r->storage_count, sizeof *r->storages, by_key);
}

static bd_status read_dictionary(reader *r, bd_text *input) {
  bd_pickle pickle;
  BD_CHECK(bd_unpickle(&r->scratch, input, is_known, &pickle));
  r->dictionary = pickle.value;
  if (r->dictionary->kind != BD_PICKLED_DICTIONARY || r->dictionary->count / 2 > MAX_TENSORS)
    return bd_fail(BD_ERR_MODEL, "it does not hold a dictionary of at most %d tensors", MAX_TENSORS);

  const size_t count = pickle.references.count;
  BD_CHECK(BD_NEW(&r->scratch, r->storages, count));
  for (size_t i = 0; i < count; i++) BD_CHECK(describe_storage(r, pickle.references.items[i], &r->storages[i]));
  qsort(r->storages, count, sizeof *r->storages, by_key);
  for (const storage *next = r->storages; next < r->storages + count; next++) {
    const storage *last = r->storage_count ? &r->storages[r->storage_count - 1] : NULL;
    if (!last || by_key(last, next) != 0)
      r->storages[r->storage_count++] = *next;
    else if (last->elements != next->elements || (last->type != next->type && next->elements))
      return bd_fail(BD_ERR_MODEL, "storage %s has two types or sizes", next->key);
  }
  return BD_OK;
}

/* At most MAX_PICKLE_BYTES of them. */
static bd_status read_bytes(reader *r, bd_range bytes, bd_text *out) {
  char *data;
  const size_t size = bd_min(bytes.count, MAX_PICKLE_BYTES);
  BD_CHECK(BD_NEW(&r->scratch, data, size + 1));
  *out = (bd_text){data, size};
  return bd_read_at(r->file->descriptor, r->file->path, data, size, bytes.begin);
}

/* All entries are in one folder, whose name is of no account. */
static const char *inner_name(const bd_zip_entry *entry) {
  const char *slash = strchr(entry->name, '/');
  return slash ? slash + 1 : "";
}

static bd_status read_entry(reader *r, const bd_zip_entry *entries, const char *name, bd_text *out) {
  while (entries && strcmp(inner_name(entries), name) != 0) entries = entries->next;
  *out = (bd_text){0};
  return entries ? read_bytes(r, entries->bytes, out) : BD_OK;
}

static bd_status read_zip_layout(reader *r) {
  const bd_zip_entry *entries;
  bd_text order, pickle;
  BD_CHECK(bd_zip_list(&r->scratch, r->file, &entries));
  BD_CHECK(read_entry(r, entries, "byteorder", &order));
  if (order.data && strcmp(order.data, "little") != 0) return bd_fail(BD_ERR_MODEL, "its byteorder is not little");
  BD_CHECK(read_entry(r, entries, "data.pkl", &pickle));
  if (!pickle.data) return bd_fail(BD_ERR_MODEL, "it is a zip archive with no data.pkl");
  BD_CHECK(read_dictionary(r, &pickle));

  for (const bd_zip_entry *entry = entries; entry; entry = entry->next) {
    const char *name = inner_name(entry);
    storage *found = strncmp(name, "data/", strlen("data/")) == 0 ? find_storage(r, name + strlen("data/")) : NULL;
    if (!found) continue;
    found->begin = entry->bytes.begin;
    if (entry->bytes.count != found->elements * found->type->size)
      return bd_fail(BD_ERR_MODEL, "its entry %s has %" PRId64 " bytes for %" PRId64 " values of type %s", entry->name,
                     entry->bytes.count, found->elements, found->type->name);
  }
  return BD_OK;
}

/* Each storage is a count of its elements, and then they. */
static bd_status place_storages(reader *r, const bd_pickled *keys, int64_t at) {
  for (size_t i = 0; i < keys->count; i++) {
    storage *next = keys->items[i]->kind == BD_PICKLED_STRING ? find_storage(r, keys->items[i]->text) : NULL;
    if (!next || next->begin) return bd_fail(BD_ERR_MODEL, "its list of storages is damaged");
    int64_t elements;
    next->begin = at + (int64_t)sizeof elements;
    const int64_t end = next->begin + next->elements * next->type->size;
    if (end > r->file->size) return bd_fail(BD_ERR_MODEL, "it ends inside storage %s: " BD_CUT_OFF, next->key);
    BD_CHECK(bd_read_at(r->file->descriptor, r->file->path, &elements, sizeof elements, at));
    if (elements != next->elements)
      return bd_fail(BD_ERR_MODEL, "storage %s has %" PRId64 " values, but its pickle says %" PRId64, next->key,
                     elements, next->elements);
    at = end;
  }
  return BD_OK;
}

/* Five pickles: a magic number, a version, facts about the machine, the dictionary, and the storages' order. */
static bd_status read_plain_layout(reader *r) {
  bd_text input;
  bd_pickle pickle;
  BD_CHECK(read_bytes(r, (bd_range){0, r->file->size}, &input));
  const char *start = input.data;
  for (int i = 0; i < 3; i++) BD_CHECK(bd_unpickle(&r->scratch, &input, is_known, &pickle));
  BD_CHECK(read_dictionary(r, &input));
  BD_CHECK(bd_unpickle(&r->scratch, &input, is_known, &pickle));
  return place_storages(r, pickle.value, input.data - start);
}

static bd_status copy_counts(bd_arena *arena, const bd_pickled *list, size_t dims, const int64_t **out) {
  bool is_valid = list->kind == BD_PICKLED_SEQUENCE && list->count == dims && dims <= MAX_DIMS;
  for (size_t d = 0; is_valid && d < dims; d++) is_valid = is_count(list->items[d]);
  if (!is_valid) return bd_fail(BD_ERR_MODEL, "its shape or strides are not possible");
  int64_t *counts;
  BD_CHECK(BD_NEW(arena, counts, dims));
  for (size_t d = 0; d < dims; d++) counts[d] = list->items[d]->integer;
  *out = counts;
  return BD_OK;
}

/* How many elements lie from a tensor's first to its last. A double cannot wrap around, and is exact within a file. */
static double extent(const bd_stored_tensor *tensor) {
  double elements = 1;
  for (size_t d = 0; d < tensor->dims; d++) {
    if (!tensor->shape[d]) return 0;
    elements += (double)(tensor->shape[d] - 1) * (double)tensor->strides[d];
  }
  return elements;
}

static bd_status describe_tensor(bd_arena *arena, const reader *r, const bd_pickled *call, bd_stored_tensor *tensor) {
  enum { STORAGE, OFFSET, SHAPE, STRIDES, REQUIRES_GRAD, HOOKS, FLAGS };
  bd_pickled *const *arguments = call->items;
  if (call->count < FLAGS || arguments[STORAGE]->kind != BD_PICKLED_REFERENCE || !is_count(arguments[OFFSET]))
    return bd_fail(BD_ERR_MODEL, "it is not a view of a storage");
  if (call->count > FLAGS && arguments[FLAGS]->count)
    return bd_fail(BD_ERR_MODEL, "a negated or conjugated view is not supported");
  tensor->dims = arguments[SHAPE]->count;
  BD_CHECK(copy_counts(arena, arguments[SHAPE], tensor->dims, &tensor->shape));
  BD_CHECK(copy_counts(arena, arguments[STRIDES], tensor->dims, &tensor->strides));

  storage named;
  BD_CHECK(describe_storage(r, arguments[STORAGE], &named));
  const storage *held = find_storage(r, named.key);
  if (!held->begin) return bd_fail(BD_ERR_MODEL, "its storage %s is missing", held->key);
  const double elements = extent(tensor);
  const int64_t offset = elements > 0 ? arguments[OFFSET]->integer : 0;
  if ((double)offset + elements > (double)held->elements)
    return bd_fail(BD_ERR_MODEL, "it reaches past the %" PRId64 " values of its storage", held->elements);
  tensor->type = held->type->name;
  tensor->bytes = (bd_range){held->begin + offset * held->type->size, (int64_t)elements * held->type->size};
  return BD_OK;
}

static bd_status list_tensors(bd_arena *arena, const reader *r) {
  bd_tensor_file *file = r->file;
  BD_CHECK(BD_NEW(arena, file->tensors, r->dictionary->count / 2));
  for (size_t i = 0; i < r->dictionary->count; i += 2) {
    const bd_pickled *key = r->dictionary->items[i], *value = r->dictionary->items[i + 1];
    if (is_call(value, rebuild_parameter)) value = value->items[0];
    if (key->kind != BD_PICKLED_STRING || !is_call(value, rebuild_tensor)) continue;
    bd_stored_tensor *tensor = &file->tensors[file->count++];
    tensor->file = file;
    BD_CHECK(bd_arena_printf(arena, &tensor->name, "%s", key->text));
    const bd_status status = describe_tensor(arena, r, value, tensor);
    if (status != BD_OK) return bd_fail(status, "%s: %s", tensor->name, bd_error());
  }
  return file->count ? BD_OK : bd_fail(BD_ERR_MODEL, "its dictionary has no tensors at the top level");
}

static bd_status read_layout(reader *r) {
  static const char zip[] = "PK\3\4", plain[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  bd_text start;
  BD_CHECK(read_bytes(r, (bd_range){0, bd_min(r->file->size, 32)}, &start));
  if (memcmp(start.data, zip, strlen(zip)) == 0) return read_zip_layout(r);
  if (memmem(start.data, start.size, plain, strlen(plain))) return read_plain_layout(r);
  return bd_fail(BD_ERR_MODEL, "it does not start as the files of torch.save do");
}

bd_status bd_torch_file_list(bd_arena *arena, bd_tensor_file *file) {
  reader r = {.file = file};
  bd_status status = read_layout(&r);
  if (status == BD_OK) status = list_tensors(arena, &r);
  bd_arena_free(&r.scratch);
  return status == BD_OK ? BD_OK : bd_fail(status, "%s: %s", file->path, bd_error());
}
