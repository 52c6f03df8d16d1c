#include "launch/output/receipt.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define STAMP_KEY ",\"stamp\":\""

enum { VERSION = 1, HASH_CHUNK_BYTES = 16 << 10 };

const bd_role_key bd_part_file_keys[BD_ROLES] = {{"path", "bytes"}, {"ids", "ids_bytes"}, {"errors", "errors_bytes"}};

bd_status bd_receipt_path(bd_path path, const char *target) {
  const char *name = bd_base_name(target);
  return bd_path_printf(path, "%.*s.%s" BD_RECEIPT_ENDING, (int)(name - target), target, name);
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * INT64_C(1000000000) + time.tv_nsec; }

/* A copy or an edit may keep a file's size and modification time, but no program can set its change time. */
bd_stamp bd_stamp_source(const bd_source *source) {
  bd_stamp stamp = {""};
  struct stat info;
  bd_path real;
  if (!realpath(source->path, real) || stat(real, &info)) return stamp;
  snprintf(stamp.text, sizeof stamp.text, "%" PRId64 ":%" PRId64 ":%" PRId64 ":%016" PRIx64 ":%" PRIu64,
           (int64_t)info.st_size, nanoseconds(info.st_mtim), nanoseconds(info.st_ctim),
           (uint64_t)XXH3_64bits(real, strlen(real)), (uint64_t)info.st_ino);
  return stamp;
}

bd_status bd_receipt_write(const bd_output *output, const char *path, const bd_source *source, const bd_stamp *stamp,
                           uint64_t hash, const bd_counts *counts, const char *parts) {
  bd_buffer json = {0};
  bd_buffer_printf(&json, "{\"version\":%d,\"job\":\"%016" PRIx64 "\",\"input\":", VERSION, output->identity_hash);
  bd_json_append_string(&json, (bd_text){source->name, strlen(source->name)});
  bd_buffer_printf(&json, STAMP_KEY "%s\",\"hash\":\"%016" PRIx64 "\",", stamp->text, hash);
  bd_counts_append(&json, counts);
  bd_buffer_printf(&json, ",\"parts\":[%s]}", parts);
  bd_status status = bd_buffer_status(&json);
  if (status == BD_OK) status = bd_file_replace(path, (bd_text){json.data, json.size});
  bd_buffer_free(&json);
  return status;
}

static const char *text_of(const bd_json *object, const char *key) {
  const bd_json *member = bd_json_member(object, key);
  return member && member->type == BD_JSON_STRING ? member->string.data : "";
}

static int64_t number_of(const bd_json *object, const char *key) {
  const bd_json *member = bd_json_member(object, key);
  return member && member->number > 0 && member->number < 1e18 ? (int64_t)member->number : 0;
}

bd_status bd_receipt_read(bd_arena *arena, const bd_output *output, const char *path, bd_receipt *out) {
  *out = (bd_receipt){0};
  BD_CHECK(bd_arena_printf(arena, &out->path, "%s", path));
  const bd_status status = bd_file_read(arena, path, &out->text);
  if (status != BD_OK && !bd_file_exists(path)) return BD_OK;
  /* Another shard may have put it there just now. */
  if (status != BD_OK) BD_CHECK(bd_file_read(arena, path, &out->text));
  const bd_json *json;
  if (bd_json_parse(arena, out->text, &json) != BD_OK)
    return bd_fail(BD_ERR_IO, "%s is damaged: %s; remove it", path, bd_error());
  if (number_of(json, "version") != VERSION)
    return bd_fail(BD_ERR_IO, "%s is not a receipt of version %d; use a newer release", path, VERSION);
  out->json = json;
  out->input = text_of(json, "input");
  out->is_this_jobs = strtoull(text_of(json, "job"), NULL, 16) == output->identity_hash;
  out->counts = (bd_counts){number_of(json, "rows"), number_of(json, "tokens"), number_of(json, "truncated"),
                            number_of(json, "blank"), number_of(json, "skipped")};
  return BD_OK;
}

bool bd_is_as_listed(const bd_listed_file *file) {
  struct stat info;
  return stat(file->path, &info) == 0 && info.st_size == file->bytes;
}

bd_status bd_receipt_visit(const bd_receipt *receipt, bd_listed_action *action, void *context) {
  BD_JSON_EACH (part, bd_json_member(receipt->json, "parts")) {
    for (bd_role role = 0; role < BD_ROLES; role++) {
      const char *name = text_of(part, bd_part_file_keys[role].name);
      if (!*name) continue;
      bd_listed_file file = {.bytes = number_of(part, bd_part_file_keys[role].bytes), .is_main = role == BD_MAIN_FILE};
      BD_CHECK(bd_path_beside(file.path, receipt->path, bd_base_name(name)));
      BD_CHECK(action(&file, context));
    }
  }
  return BD_OK;
}

static bd_status fail_if_same(const bd_listed_file *file, void *path) {
  return strcmp(file->path, path) == 0 ? BD_ERR_USAGE : BD_OK;
}

bd_status bd_receipt_may_create(const bd_receipt *replaced, const bd_output *output, const char *path) {
  const bd_status status = bd_may_create(output, path);
  return status != BD_OK && bd_receipt_visit(replaced, fail_if_same, (void *)path) == BD_OK ? status : BD_OK;
}

bool bd_receipt_has_stamp(const bd_receipt *receipt, const bd_stamp *stamp, bool from_any_host) {
  const char *stored = text_of(receipt->json, "stamp"), *inode = strrchr(stamp->text, ':');
  if (!inode) return false;
  return strncmp(stored, stamp->text, from_any_host ? (size_t)(inode + 1 - stamp->text) : sizeof stamp->text) == 0;
}

bd_status bd_receipt_restamp(const bd_receipt *receipt, const bd_stamp *stamp) {
  const char *text = receipt->text.data, *key = strstr(text, STAMP_KEY);
  if (!key || bd_receipt_has_stamp(receipt, stamp, false)) return BD_OK;
  bd_buffer json = {0};
  bd_buffer_printf(&json, "%.*s" STAMP_KEY "%s%s", (int)(key - text), text, stamp->text,
                   strchrnul(key + strlen(STAMP_KEY), '"'));
  bd_status status = bd_buffer_status(&json);
  if (status == BD_OK) status = bd_file_replace(receipt->path, (bd_text){json.data, json.size});
  bd_buffer_free(&json);
  return status;
}

typedef struct {
  bd_format format;
  bd_path missing;
  bool has_main_file;
} inventory;

static bd_status take_stock(const bd_listed_file *file, void *context) {
  inventory *stock = context;
  struct stat info;
  /* 0.2.0 could give a result a name that readers of a data set pass over. */
  const bool is_unseen = file->is_main && stock->format != BD_NPY && *bd_visible_prefix(bd_base_name(file->path));
  if (is_unseen || stat(file->path, &info)) return bd_path_printf(stock->missing, "%s", file->path);
  stock->has_main_file |= file->is_main;
  if (info.st_size == file->bytes) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s had %" PRId64 " bytes and now has %" PRId64, file->path, file->bytes,
                 (int64_t)info.st_size);
}

static bd_status fail_for_missing(const inventory *stock) {
  return bd_fail(BD_ERR_USAGE, "%s is gone", stock->missing);
}

bd_status bd_receipt_check_files(const bd_receipt *receipt, const bd_output *output) {
  inventory stock = {.format = output->format};
  BD_CHECK(bd_receipt_visit(receipt, take_stock, &stock));
  return *stock.missing ? fail_for_missing(&stock) : BD_OK;
}

static bd_status hash_source(const bd_output *output, const bd_source *source, int64_t most_rows, uint64_t *hash) {
  bd_status status = BD_OK;
  bd_reader *reader = NULL;
  bd_buffer chunk = {0};
  BD_TRY(bd_reader_open(source, 1, output->input_options, &reader));
  for (int64_t rows = 1; rows && most_rows; most_rows -= rows, chunk.size = 0) {
    BD_TRY(output->check_stop());
    BD_TRY(bd_reader_next(reader, HASH_CHUNK_BYTES, most_rows, &chunk, &rows));
  }
  *hash = bd_reader_hash(reader);
done:
  bd_reader_close(reader);
  bd_buffer_free(&chunk);
  return status;
}

bd_status bd_receipt_check_rows(const bd_receipt *receipt, const bd_output *output, const bd_source *source,
                                int64_t most_rows) {
  const char *stamp = text_of(receipt->json, "stamp");
  const bool is_from_0_2 = *stamp && strchr(stamp, ':') == strrchr(stamp, ':');
  if (is_from_0_2 && receipt->counts.truncated) {
    if (output->reads_whole_rows) return bd_fail(BD_ERR_USAGE, BD_CUT_BY_0_2);
    bd_notice("the results that 0.2.0 finished in %s do not mark the rows that were cut", output->path);
  }
  uint64_t hash;
  BD_CHECK(hash_source(output, source, most_rows, &hash));
  if (strtoull(text_of(receipt->json, "hash"), NULL, 16) == hash) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s has changed since%s", source->path,
                 is_from_0_2 ? ", or 0.2.0 read its rows differently" : "");
}

/* Fails with BD_ERR_USAGE if the receipt is for other rows. */
static bd_status check_source(const bd_receipt *receipt, const bd_output *output, const bd_source *source,
                              const bd_stamp *stamp, int64_t most_rows) {
  if (!receipt->is_this_jobs) return bd_fail(BD_ERR_USAGE, "they are from a job with other settings");
  if (strcmp(receipt->input, source->name) != 0) return bd_fail(BD_ERR_USAGE, "they were made from %s", receipt->input);
  if (most_rows == INT64_MAX && bd_receipt_has_stamp(receipt, stamp, false)) return BD_OK;
  return bd_receipt_check_rows(receipt, output, source, most_rows);
}

bd_status bd_receipt_check(const bd_receipt *receipt, const bd_output *output, const bd_source *source,
                           const bd_stamp *stamp, int64_t most_rows, bool *finished) {
  *finished = false;
  if (!receipt->json) return BD_OK;
  inventory stock = {.format = output->format};
  bd_status status = check_source(receipt, output, source, stamp, most_rows);
  if (status == BD_OK) status = bd_receipt_visit(receipt, take_stock, &stock);
  /* Deleting an output asks for it again. But one that is still there may by now be the user's own. */
  if (status == BD_OK && *stock.missing && stock.has_main_file) status = fail_for_missing(&stock);
  *finished = status == BD_OK && !*stock.missing;
  if (status != BD_ERR_USAGE) return status;
  if (output->overwrite) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s has results in %s, but %s; --overwrite redoes them", source->name, output->path,
                 bd_error());
}
