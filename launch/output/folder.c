#include "launch/output/folder.h"

#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch/output/workshop.h"

/* Readers of Parquet folders pass over names that start with an underscore or a dot. */
#define MANIFEST "_manifest.json"
#define IDENTITY ".job"

enum { VERSION = 1, LOCK_SECONDS = 120 };

bd_status bd_folder_target(bd_path path, const bd_output *output, const bd_source *source) {
  return bd_path_printf(path, "%s/%.*s.%s", output->path, (int)bd_source_stem(source->name), source->name,
                        bd_format_name(output->format));
}

static int by_stem(const void *left, const void *right) {
  const char *a = ((const bd_source *)left)->name, *b = ((const bd_source *)right)->name;
  const size_t a_size = bd_source_stem(a), b_size = bd_source_stem(b);
  return a_size != b_size ? (a_size < b_size ? -1 : 1) : memcmp(a, b, a_size);
}

static bd_status check_source(bd_arena *arena, const bd_output *output, const bd_source *source) {
  if (source->bytes < 0) return bd_fail(BD_ERR_USAGE, "a folder mirrors input files, and %s is not one", source->path);
  bd_buffer quoted = {0};
  const bd_json *name;
  bd_json_append_string(&quoted, (bd_text){source->name, strlen(source->name)});
  const bd_status status =
      quoted.failed ? bd_buffer_status(&quoted) : bd_json_parse(arena, (bd_text){quoted.data, quoted.size}, &name);
  bd_buffer_free(&quoted);
  if (status != BD_OK) return bd_fail(status, "a manifest cannot hold the name %s: %s", source->path, bd_error());
  bd_path target;
  BD_CHECK(bd_folder_target(target, output, source));
  return bd_file_exists(target) ? bd_check_writable(target, source, 1) : BD_OK;
}

bd_status bd_folder_check_sources(const bd_output *output, const bd_source *sources, int count) {
  if (!count) return bd_fail(BD_ERR_USAGE, "a folder mirrors input files, so it needs --input");
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_source *sorted;
  BD_TRY(BD_NEW(&arena, sorted, count));
  qsort(memcpy(sorted, sources, count * sizeof *sorted), count, sizeof *sorted, by_stem);
  for (int i = 0; i < count; i++) {
    BD_TRY(check_source(&arena, output, &sorted[i]));
    if (i && by_stem(&sorted[i - 1], &sorted[i]) == 0)
      BD_TRY(bd_fail(BD_ERR_USAGE,
                     "%s and %s would have the same output in %s; rename one, or give the folder above them",
                     sorted[i - 1].path, sorted[i].path, output->path));
  }
done:
  bd_arena_free(&arena);
  return status;
}

static int by_name(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

typedef bd_status receipt_action(bd_arena *arena, const char *path, bd_buffer *json);

static bd_status visit_receipts(const bd_output *output, receipt_action *action, bd_buffer *json) {
  bd_status status = BD_OK;
  bd_arena arena = {0};
  FTS *tree = fts_open((char *[]){(char *)output->path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
  if (!tree) return bd_fail_on("read", output->path);
  for (FTSENT *entry; status == BD_OK && (entry = fts_read(tree)); bd_arena_reset(&arena)) {
    const char *ending = strrchr(entry->fts_name, '.');
    bd_path inner;
    /* A folder with an identity of its own belongs to another job. */
    if (entry->fts_info == FTS_D && entry->fts_level > 0 &&
        bd_path_printf(inner, "%s/" IDENTITY, entry->fts_path) == BD_OK && bd_file_exists(inner))
      fts_set(tree, entry, FTS_SKIP);
    if (entry->fts_info == FTS_F && entry->fts_name[0] == '.' && strcmp(ending, BD_RECEIPT_ENDING) == 0)
      status = action(&arena, entry->fts_path, json);
  }
  fts_close(tree);
  bd_arena_free(&arena);
  return status;
}

static bd_status revoke_receipt(bd_arena *arena, const char *path, bd_buffer *unused) {
  (void)unused;
  const bd_json *receipt;
  BD_CHECK(bd_receipt_read(arena, path, &receipt));
  return bd_receipt_revoke(path, receipt);
}

static bd_status list_receipt(bd_arena *arena, const char *path, bd_buffer *json) {
  bd_text receipt;
  BD_CHECK(bd_file_read(arena, path, &receipt));
  bd_buffer_printf(json, "%s\n  %s", json->size ? "," : "", receipt.data);
  return bd_buffer_status(json);
}

static bd_status write_manifest(const bd_output *output, const bd_source *sources, int count) {
  bd_status status = BD_OK;
  bd_buffer inputs = {0}, json = {0};
  bd_path target, path;
  bool complete = true;
  for (int i = 0; i < count && complete; i++) {
    BD_TRY(bd_folder_target(target, output, &sources[i]));
    BD_TRY(bd_receipt_path(path, target));
    complete = bd_file_exists(path);
  }
  BD_TRY(visit_receipts(output, list_receipt, &inputs));
  bd_buffer_printf(&json, "{\"version\":%d,\"complete\":%s,\n \"job\":%s,\n \"inputs\":[%s]}\n", VERSION,
                   complete ? "true" : "false", output->identity, inputs.size ? inputs.data : "");
  BD_TRY(bd_buffer_status(&json));
  BD_TRY(bd_path_printf(path, "%s/" MANIFEST, output->path));
  BD_TRY(bd_file_replace(path, (bd_text){json.data, json.size}));
done:
  bd_buffer_free(&inputs);
  bd_buffer_free(&json);
  return status;
}

/* Leaves the folder with this job's identity, and with no results of another. */
static bd_status adopt(const bd_output *output, bool may_replace) {
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_buffer finished = {0};
  bd_path path;
  bd_text stored;
  BD_TRY(bd_path_printf(path, "%s/" IDENTITY, output->path));
  bd_set_error("%s is gone", path);
  if (bd_file_exists(path)) {
    BD_TRY(bd_file_read(&arena, path, &stored));
    if (bd_same_identity(stored, output->identity) == BD_OK) goto done;
  }
  BD_TRY(visit_receipts(output, may_replace ? revoke_receipt : list_receipt, &finished));
  if (finished.size)
    BD_TRY(bd_fail(BD_ERR_USAGE, "%s holds another job's results: %s; --overwrite removes them", output->path,
                   bd_error()));
  BD_TRY(bd_file_replace(path, (bd_text){output->identity, strlen(output->identity)}));
done:
  bd_buffer_free(&finished);
  bd_arena_free(&arena);
  return status;
}

static bd_status update(const bd_output *output, const bd_source *sources, int count, bool may_replace) {
  bd_path path;
  int lock;
  BD_CHECK(bd_path_printf(path, "%s/.lock", output->path));
  BD_CHECK(bd_lock_file(path, LOCK_SECONDS, &lock));
  bd_status status = adopt(output, may_replace);
  if (status == BD_OK) status = write_manifest(output, sources, count);
  close(lock);
  return status;
}

bd_status bd_folder_begin(const bd_output *output, const bd_source *sources, int count) {
  return update(output, sources, count, output->overwrite);
}

bd_status bd_folder_end(const bd_output *output, const bd_source *sources, int count) {
  return update(output, sources, count, false);
}

bd_status bd_folder_check_visible(const bd_output *output) {
  bd_path path;
  BD_CHECK(bd_path_printf(path, "%s/" IDENTITY, output->path));
  if (bd_file_exists(path)) return BD_OK;
  return bd_fail(BD_ERR_IO, "this host does not see rank 0's %s/, and every replica writes to it", output->path);
}
