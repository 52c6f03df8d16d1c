/* Whose results a folder holds, and the list of them. Both change only under the folder's lock. */
#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "launch/output/folder.h"
#include "launch/output/workshop.h"

enum { VERSION = 1, LOCK_SECONDS = 120 };

typedef struct {
  const bd_folder_job *folder;
  int foreign, stray; /* receipts of another job; and of this one, for inputs that it no longer has */
  bd_path stray_input;
} survey;

typedef bd_status receipt_action(survey *s, const bd_receipt *receipt);

static bd_status visit_receipts(survey *s, receipt_action *action) {
  const bd_output *output = s->folder->output;
  bd_status status = BD_OK;
  bd_arena arena = {0};
  FTS *tree = fts_open((char *[]){(char *)output->path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
  if (!tree) return bd_fail_on("read", output->path);
  for (FTSENT *entry; (entry = fts_read(tree)); bd_arena_reset(&arena)) {
    bd_path inner;
    bd_receipt receipt;
    /* A folder with an identity of its own belongs to another job. */
    if (entry->fts_info == FTS_D && entry->fts_level > 0 &&
        bd_path_printf(inner, "%s/" BD_FOLDER_IDENTITY, entry->fts_path) == BD_OK && bd_file_exists(inner))
      fts_set(tree, entry, FTS_SKIP);
    if (entry->fts_info != FTS_F || entry->fts_name[0] != '.') continue;
    if (strcmp(strrchr(entry->fts_name, '.'), BD_RECEIPT_ENDING) != 0) continue;
    BD_TRY(bd_receipt_read(&arena, output, entry->fts_path, &receipt));
    if (receipt.json) BD_TRY(action(s, &receipt));
  }
done:
  fts_close(tree);
  bd_arena_free(&arena);
  return status;
}

static bd_status check_not_input(const bd_listed_file *file, void *output) {
  return bd_check_not_input(output, file->path);
}

static bd_status count_receipt(survey *s, const bd_receipt *receipt) {
  if (!receipt->is_this_jobs) {
    s->foreign++;
    return bd_receipt_visit(receipt, check_not_input, (void *)s->folder->output);
  }
  if (bd_source_like(s->folder, receipt->input) || s->stray++) return BD_OK;
  return bd_path_printf(s->stray_input, "%s", receipt->input);
}

static bd_status remove_listed(const bd_listed_file *file, void *unused) {
  (void)unused;
  return bd_remove_file(file->path);
}

static bd_status revoke_if_foreign(survey *s, const bd_receipt *receipt) {
  (void)s;
  if (receipt->is_this_jobs) return BD_OK;
  BD_CHECK(bd_receipt_visit(receipt, remove_listed, NULL));
  return bd_remove_file(receipt->path);
}

/* Gives no receipt unless it is this job's, for this source. Also tells whether other files are to take its place. */
static bd_status find_receipt(bd_arena *arena, const bd_output *output, const bd_source *source, bd_receipt *receipt,
                              bool *under_way) {
  bd_path target, path;
  BD_CHECK(bd_folder_target(target, output, source));
  /* Opening a folder makes NFS forget which names it found missing there, and another host may have made them. */
  BD_CHECK(bd_path_beside(path, target, "."));
  const int folder = open(path, O_RDONLY | O_CLOEXEC);
  if (folder >= 0) close(folder);
  BD_CHECK(bd_receipt_path(path, target));
  BD_CHECK(bd_receipt_read(arena, output, path, receipt));
  if (!receipt->is_this_jobs || strcmp(receipt->input, source->name) != 0) receipt->json = NULL;
  *under_way = bd_workshop_has(output, target, ".");
  return BD_OK;
}

static bd_status write_manifest(const bd_folder_job *folder, bool succeeded) {
  const bd_output *output = folder->output;
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_buffer inputs = {0}, json = {0};
  const bd_source *lost = NULL;
  bool complete = succeeded;
  for (int i = 0; i < folder->count; i++, bd_arena_reset(&arena)) {
    bd_receipt receipt;
    bool under_way;
    BD_TRY(find_receipt(&arena, output, &folder->sources[i], &receipt, &under_way));
    if (receipt.json) bd_buffer_printf(&inputs, "%s\n  %s", inputs.size ? "," : "", receipt.text.data);
    if (!receipt.json && succeeded && i % folder->shards == folder->shard) lost = &folder->sources[i];
    complete &= receipt.json && !under_way;
  }
  BD_TRY(bd_buffer_status(&inputs));
  bd_buffer_printf(&json, "{\"version\":%d,\"complete\":%s,\n \"job\":%s,\n \"inputs\":[%s]}\n", VERSION,
                   complete ? "true" : "false", output->identity, inputs.size ? inputs.data : "");
  BD_TRY(bd_buffer_status(&json));
  bd_path path;
  BD_TRY(bd_path_printf(path, "%s/" BD_MANIFEST, output->path));
  BD_TRY(bd_file_replace(path, (bd_text){json.data, json.size}));
  if (lost)
    status =
        bd_fail(BD_ERR_IO, "the results of %s are not in %s: they were removed, or a host wrote them to its own disk",
                lost->path, output->path);
done:
  bd_buffer_free(&inputs);
  bd_buffer_free(&json);
  bd_arena_free(&arena);
  return status;
}

/* Fails with the difference. */
static bd_status compare_identity(const bd_output *output, const char *path) {
  bd_arena arena = {0};
  bd_text stored;
  bd_status status = bd_file_read(&arena, path, &stored);
  if (status == BD_OK) status = bd_same_identity(stored, output->identity);
  bd_arena_free(&arena);
  return status;
}

/* Leaves the folder with this job's identity, and its manifest incomplete. */
static bd_status adopt(bd_folder_job *folder) {
  const bd_output *output = folder->output;
  bd_path identity, claim;
  BD_CHECK(bd_path_printf(identity, "%s/" BD_FOLDER_IDENTITY, output->path));
  BD_CHECK(bd_path_beside(claim, identity, ".running"));
  const bool is_ours = compare_identity(output, identity) == BD_OK;
  BD_CHECK(bd_lock_file(claim, is_ours ? LOCK_SH : LOCK_EX, BD_LAST_JOB_SECONDS, &folder->claim));
  folder->claimed = true;
  survey s = {.folder = folder};
  BD_CHECK(visit_receipts(&s, count_receipt));
  if (s.foreign && !output->overwrite)
    return bd_fail(BD_ERR_USAGE, "%s holds another job's results: %s; --overwrite removes them", output->path,
                   compare_identity(output, identity) == BD_OK ? "its settings were different" : bd_error());
  BD_CHECK(write_manifest(folder, false));
  if (s.foreign) BD_CHECK(visit_receipts(&s, revoke_if_foreign));
  if (!is_ours) BD_CHECK(bd_file_replace(identity, (bd_text){output->identity, strlen(output->identity)}));
  if (s.stray)
    bd_notice(
        "%s also holds results of %d file%s that this command does not read, such as %s; the manifest leaves them out",
        output->path, s.stray, s.stray > 1 ? "s" : "", s.stray_input);
  return flock(folder->claim, LOCK_SH) ? bd_fail_on("lock", claim) : BD_OK;
}

static bd_status lock_folder(const bd_folder_job *folder, int *lock) {
  bd_path path;
  BD_CHECK(bd_path_printf(path, "%s/.lock", folder->output->path));
  return bd_lock_file(path, LOCK_EX, LOCK_SECONDS, lock);
}

bd_status bd_folder_begin(bd_folder_job *folder) {
  int lock;
  BD_CHECK(lock_folder(folder, &lock));
  const bd_status status = adopt(folder);
  if (status != BD_OK) bd_folder_release(folder);
  close(lock);
  return status;
}

bd_status bd_folder_end(const bd_folder_job *folder, bool succeeded) {
  int lock;
  BD_CHECK(lock_folder(folder, &lock));
  const bd_status status = write_manifest(folder, succeeded && !folder->limited);
  close(lock);
  return status;
}

void bd_folder_release(bd_folder_job *folder) {
  if (folder->claimed) close(folder->claim);
  folder->claimed = false;
}
