#include "launch/output/manifest.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "launch/output/earlier.h"
#include "launch/output/workshop.h"

#define OPENING "{\"version\":1,\"complete\":"

static const char claim[] = OPENING "true";

enum { LOCK_SECONDS = 120 };

bd_status bd_folder_lock(const bd_output *output, int *lock) {
  bd_path path;
  BD_CHECK(bd_path_printf(path, "%s/.lock", output->path));
  return bd_lock_file(path, LOCK_EX, LOCK_SECONDS, lock);
}

/* Gives no receipt unless it is this job's, for this source. */
static bd_status find_receipt(bd_arena *arena, const bd_output *output, const bd_source *source, bd_receipt *receipt) {
  bd_path target, path;
  BD_CHECK(bd_folder_target(target, output, source));
  /* Opening a folder makes NFS forget what it knew of the names there, which another host may have changed. */
  BD_CHECK(bd_path_beside(path, target, "."));
  const int folder = open(path, O_RDONLY | O_CLOEXEC);
  if (folder >= 0) close(folder);
  BD_CHECK(bd_receipt_path(path, target));
  BD_CHECK(bd_receipt_read(arena, output, path, receipt));
  if (!receipt->is_this_jobs || strcmp(receipt->input, source->name) != 0) receipt->json = NULL;
  return BD_OK;
}

typedef struct {
  bool reads_sources;
  int doubtful; /* sources that would have to be read */
  bd_counts counts;
} audit;

static bd_status check_results(const bd_folder_job *folder, int number, audit *a) {
  const bd_output *output = folder->output;
  const bd_source *source = &folder->sources[number];
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_receipt receipt;
  BD_TRY(find_receipt(&arena, output, source, &receipt));
  if (!receipt.json) BD_TRY(bd_fail(BD_ERR_IO, "they were removed, or a host wrote them to its own disk"));
  BD_TRY(bd_receipt_check_files(&receipt, output));
  bd_counts_add(&a->counts, &receipt.counts);
  const bd_stamp stamp = bd_stamp_source(source);
  if (folder->compared[number] || bd_receipt_has_stamp(&receipt, &stamp, true)) goto done;
  a->doubtful += !a->reads_sources;
  if (a->reads_sources) BD_TRY(bd_receipt_check_rows(&receipt, output, source, INT64_MAX));
  folder->compared[number] = a->reads_sources;
done:
  bd_arena_free(&arena);
  return status;
}

static bool all_pass(const bd_folder_job *folder, audit *a) {
  for (int i = 0; i < folder->count; i++) {
    bd_path target;
    if (bd_folder_target(target, folder->output, &folder->sources[i]) != BD_OK) return false;
    if (check_results(folder, i, a) != BD_OK || bd_workshop_has(folder->output, target, BD_JOURNAL)) return false;
  }
  return true;
}

bool bd_folder_is_complete(const bd_folder_job *folder, bool may_read) {
  audit first = {0};
  if (folder->limited || !all_pass(folder, &first) || bd_all_skipped(&first.counts)) return false;
  return !first.doubtful || (may_read && all_pass(folder, &(audit){.reads_sources = true}));
}

static bool holds_another_jobs_work(const bd_output *output, const char *target) {
  bd_path journal;
  if (bd_workshop_file(journal, output, target, BD_JOURNAL) != BD_OK) return true;
  bd_arena arena = {0};
  const bd_text identity = bd_identity_of_journal(&arena, journal);
  const bool differs = identity.size && bd_same_identity(identity, output->identity) != BD_OK;
  bd_arena_free(&arena);
  return differs;
}

void bd_folder_sweep(const bd_folder_job *folder) {
  const bd_output *output = folder->output;
  for (int i = folder->shard; i < folder->count; i += folder->shards) {
    bd_path target;
    audit a = {0};
    if (bd_folder_target(target, output, &folder->sources[i]) != BD_OK || !bd_workshop_has(output, target, "."))
      continue;
    if (check_results(folder, i, &a) == BD_OK && !a.doubtful && !holds_another_jobs_work(output, target))
      bd_workshop_sweep(output, target);
  }
}

bd_status bd_folder_check_shard(const bd_folder_job *folder) {
  audit a = {.reads_sources = true};
  for (int i = folder->shard; i < folder->count; i += folder->shards)
    if (check_results(folder, i, &a) != BD_OK)
      return bd_fail(BD_ERR_IO, "the results of %s are not in %s: %s", folder->sources[i].path, folder->output->path,
                     bd_error());
  return BD_OK;
}

static bd_status manifest_path(bd_path path, const bd_output *output) {
  return bd_path_printf(path, "%s/" BD_MANIFEST, output->path);
}

bd_status bd_manifest_write(const bd_folder_job *folder, bool complete) {
  const bd_output *output = folder->output;
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_buffer json = {0};
  bd_path path;
  bd_buffer_printf(&json, OPENING "%s,\n \"job\":%s,\n \"inputs\":[", complete ? "true" : "false", output->identity);
  for (int i = 0, listed = 0; i < folder->count; i++) {
    bd_receipt receipt;
    BD_TRY(find_receipt(&arena, output, &folder->sources[i], &receipt));
    if (receipt.json) bd_buffer_printf(&json, "%s\n  %s", listed++ ? "," : "", receipt.text.data);
    bd_arena_reset(&arena);
  }
  bd_buffer_printf(&json, "]}\n");
  BD_TRY(bd_buffer_status(&json));
  BD_TRY(manifest_path(path, output));
  BD_TRY(bd_file_replace(path, (bd_text){json.data, json.size}));
  BD_TRY(bd_sync(output->path));
done:
  bd_buffer_free(&json);
  bd_arena_free(&arena);
  return status;
}

bool bd_manifest_says_complete(const bd_output *output) {
  bd_path path;
  return manifest_path(path, output) == BD_OK && bd_file_opens_with(path, claim);
}

bd_status bd_manifest_withdraw(const bd_output *output) {
  bd_path path;
  int lock;
  BD_CHECK(manifest_path(path, output));
  if (!bd_manifest_says_complete(output)) return BD_OK;
  BD_CHECK(bd_folder_lock(output, &lock));
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_text text;
  const char *withdrawn;
  BD_TRY(bd_file_read(&arena, path, &text));
  if (strncmp(text.data, claim, strlen(claim)) != 0) goto done;
  BD_TRY(bd_arena_printf(&arena, &withdrawn, OPENING "false%s", text.data + strlen(claim)));
  BD_TRY(bd_file_replace(path, (bd_text){withdrawn, strlen(withdrawn)}));
  BD_TRY(bd_sync(output->path));
done:
  close(lock);
  bd_arena_free(&arena);
  return status;
}
