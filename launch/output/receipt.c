/* A hidden file beside each output of a folder, written last, that says which input it was made from. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "launch/output/folder.h"
#include "launch/output/workshop.h"

enum { VERSION = 1, HASH_CHUNK_BYTES = 1 << 20 };

bd_status bd_receipt_path(bd_path path, const char *target) {
  const char *name = bd_base_name(target);
  return bd_path_printf(path, "%.*s.%s" BD_RECEIPT_ENDING, (int)(name - target), target, name);
}

/* What tells, without reading it, that an input is as it was. */
static void stamp(char out[48], const bd_source *source) {
  snprintf(out, 48, "%" PRId64 ":%" PRId64, source->bytes, source->modified);
}

bd_status bd_receipt_write(const char *path, const bd_source *source, uint64_t hash, const bd_counts *counts,
                           const char *parts) {
  char source_stamp[48];
  stamp(source_stamp, source);
  bd_buffer json = {0};
  bd_buffer_printf(&json, "{\"version\":%d,\"input\":", VERSION);
  bd_json_append_string(&json, (bd_text){source->name, strlen(source->name)});
  bd_buffer_printf(&json, ",\"stamp\":\"%s\",\"hash\":\"%016" PRIx64 "\",", source_stamp, hash);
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

bd_status bd_receipt_read(bd_arena *arena, const char *path, const bd_json **receipt) {
  BD_CHECK(bd_json_read(arena, path, receipt));
  if (number_of(*receipt, "version") == VERSION) return BD_OK;
  return bd_fail(BD_ERR_IO, "%s is not a receipt of version %d; use a newer release", path, VERSION);
}

/* Applies `action` to each file that the receipt lists. They all lie beside it. */
static bd_status visit_files(const char *path, const bd_json *receipt, bd_status (*action)(const char *file)) {
  BD_JSON_EACH (part, bd_json_member(receipt, "parts")) {
    BD_JSON_EACH (member, part) {
      bd_path file;
      if (member->type != BD_JSON_STRING) continue;
      BD_CHECK(
          bd_path_printf(file, "%.*s%s", (int)(bd_base_name(path) - path), path, bd_base_name(member->string.data)));
      BD_CHECK(action(file));
    }
  }
  return BD_OK;
}

static bd_status require_file(const char *file) {
  return bd_file_exists(file) ? BD_OK : bd_fail(BD_ERR_IO, "%s is missing", file);
}

static bd_status remove_file(const char *file) {
  return unlink(file) && errno != ENOENT ? bd_fail_on("remove", file) : BD_OK;
}

bd_status bd_receipt_revoke(const char *path, const bd_json *receipt) {
  BD_CHECK(visit_files(path, receipt, remove_file));
  return remove_file(path);
}

static bd_status hash_source(const bd_source *source, const bd_input_options *options, char hash[17]) {
  bd_status status = BD_OK;
  bd_reader *reader = NULL;
  bd_buffer chunk = {0};
  BD_TRY(bd_reader_open(source, 1, options, &reader));
  for (int64_t rows = 1; rows; chunk.size = 0)
    BD_TRY(bd_reader_next(reader, HASH_CHUNK_BYTES, INT64_MAX, &chunk, &rows));
  snprintf(hash, 17, "%016" PRIx64, bd_reader_hash(reader));
done:
  bd_reader_close(reader);
  bd_buffer_free(&chunk);
  return status;
}

/* Fails with BD_ERR_USAGE if the receipt is for other rows. */
static bd_status check_source(const bd_json *receipt, const bd_source *source, const bd_input_options *options) {
  char present[48];
  if (strcmp(text_of(receipt, "input"), source->name) != 0)
    return bd_fail(BD_ERR_USAGE, "it was made from %s, not from %s", text_of(receipt, "input"), source->name);
  stamp(present, source);
  if (strcmp(text_of(receipt, "stamp"), present) == 0) return BD_OK;
  BD_CHECK(hash_source(source, options, present));
  return strcmp(text_of(receipt, "hash"), present) == 0 ? BD_OK
                                                        : bd_fail(BD_ERR_USAGE, "%s has changed since", source->path);
}

bd_status bd_receipt_check(const bd_output *output, const char *target, const bd_source *source,
                           const bd_input_options *options, bool *finished, bd_counts *counts) {
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_path path;
  const bd_json *receipt;
  *finished = false;
  BD_TRY(bd_workshop_recover(output, target));
  BD_TRY(bd_receipt_path(path, target));
  if (!bd_file_exists(path)) goto done;
  BD_TRY(bd_receipt_read(&arena, path, &receipt));
  status = check_source(receipt, source, options);
  if (status == BD_ERR_USAGE && !output->overwrite)
    BD_TRY(bd_fail(BD_ERR_USAGE, "%s is finished, but %s; --overwrite redoes it", target, bd_error()));
  if (status != BD_OK && status != BD_ERR_USAGE) goto done;
  *finished = status == BD_OK && visit_files(path, receipt, require_file) == BD_OK;
  if (!*finished) BD_TRY(bd_receipt_revoke(path, receipt));
  *counts = (bd_counts){number_of(receipt, "rows"), number_of(receipt, "tokens"), number_of(receipt, "truncated"),
                        number_of(receipt, "blank"), number_of(receipt, "skipped")};
done:
  bd_arena_free(&arena);
  return status;
}
