/* Whose results a folder holds. Another job's stay until this one's can take their place. */
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "launch/output/manifest.h"
#include "launch/output/workshop.h"

/* A younger draft may be that of a job on another host, whose locks need not reach this one. */
enum { ABANDONED_DRAFT_SECONDS = 3600 };

typedef struct {
  const bd_folder_job *folder;
  int own, foreign, stray; /* receipts; a stray one is this job's, for an input that it no longer has */
  bd_path stray_input;
  bd_path orphan;      /* a file of another job, which no input of this one would replace */
  bd_buffer own_files; /* hashes of their paths */
} survey;

typedef bd_status receipt_action(survey *s, const bd_receipt *receipt);

static bool is_another_jobs_folder(const FTSENT *entry) {
  bd_path identity;
  return entry->fts_info == FTS_D && entry->fts_level > 0 &&
         bd_path_printf(identity, "%s/" BD_FOLDER_IDENTITY, entry->fts_path) == BD_OK && bd_file_exists(identity);
}

static void remove_if_abandoned_draft(const FTSENT *file) {
  if (strncmp(file->fts_name, BD_DRAFT_PREFIX, strlen(BD_DRAFT_PREFIX)) != 0) return;
  const char *number = file->fts_name + strlen(BD_DRAFT_PREFIX);
  const bool is_ours = strlen(number) == 16 && strspn(number, "0123456789abcdef") == 16;
  if (is_ours && time(NULL) - file->fts_statp->st_mtime > ABANDONED_DRAFT_SECONDS) unlink(file->fts_path);
}

static bd_status visit_receipts(survey *s, receipt_action *action) {
  const bd_output *output = s->folder->output;
  bd_status status = BD_OK;
  bd_arena arena = {0};
  FTS *tree = fts_open((char *[]){(char *)output->path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
  if (!tree) return bd_fail_on("read", output->path);
  for (FTSENT *entry; (entry = fts_read(tree)); bd_arena_reset(&arena)) {
    bd_receipt receipt;
    if (is_another_jobs_folder(entry)) fts_set(tree, entry, FTS_SKIP);
    if (entry->fts_info != FTS_F || entry->fts_name[0] != '.') continue;
    remove_if_abandoned_draft(entry);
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

static bd_status note_orphan(const bd_listed_file *file, void *orphan) {
  return file->is_main && bd_is_as_listed(file) ? bd_path_printf(orphan, "%s", file->path) : BD_OK;
}

static bd_status count_receipt(survey *s, const bd_receipt *receipt) {
  if (!receipt->is_this_jobs) {
    s->foreign++;
    if (!bd_source_like(s->folder, receipt->input)) BD_CHECK(bd_receipt_visit(receipt, note_orphan, s->orphan));
    return bd_receipt_visit(receipt, check_not_input, (void *)s->folder->output);
  }
  s->own++;
  if (bd_source_like(s->folder, receipt->input) || s->stray++) return BD_OK;
  return bd_path_printf(s->stray_input, "%s", receipt->input);
}

static uint64_t hash_path(const bd_listed_file *file) { return XXH3_64bits(file->path, strlen(file->path)); }

static int by_hash(const void *a, const void *b) { return memcmp(a, b, sizeof(uint64_t)); }

static bd_status note_file(const bd_listed_file *file, void *hashes) {
  bd_buffer_append(hashes, &(uint64_t){hash_path(file)}, sizeof(uint64_t));
  return bd_buffer_status(hashes);
}

static bd_status note_own_files(survey *s, const bd_receipt *receipt) {
  return receipt->is_this_jobs ? bd_receipt_visit(receipt, note_file, &s->own_files) : BD_OK;
}

/* A part of a new result may have taken the name of an old one. */
static bd_status remove_unless_own(const bd_listed_file *file, void *hashes) {
  const bd_buffer *own = hashes;
  const uint64_t hash = hash_path(file);
  if (own->size && bsearch(&hash, own->data, own->size / sizeof hash, sizeof hash, by_hash)) return BD_OK;
  return bd_is_as_listed(file) ? bd_remove_file(file->path) : BD_OK;
}

static bd_status remove_if_foreign(survey *s, const bd_receipt *receipt) {
  if (receipt->is_this_jobs) return BD_OK;
  BD_CHECK(bd_receipt_visit(receipt, remove_unless_own, &s->own_files));
  return bd_remove_file(receipt->path);
}

/* What no result of this job has replaced, such as the receipts and side files of results that the user removed. */
static bd_status remove_foreign_results(const bd_folder_job *folder) {
  bd_status status = BD_OK;
  survey s = {.folder = folder};
  BD_TRY(bd_manifest_withdraw(folder->output));
  BD_TRY(visit_receipts(&s, note_own_files));
  if (s.own_files.size) qsort(s.own_files.data, s.own_files.size / sizeof(uint64_t), sizeof(uint64_t), by_hash);
  BD_TRY(visit_receipts(&s, remove_if_foreign));
done:
  bd_buffer_free(&s.own_files);
  return status;
}

static bd_status identity_path(bd_path path, const bd_folder_job *folder) {
  return bd_path_printf(path, "%s/" BD_FOLDER_IDENTITY, folder->output->path);
}

/* Under the folder's lock. Leaves the folder with this job's identity. */
static bd_status adopt(bd_arena *arena, bd_folder_job *folder) {
  const bd_output *output = folder->output;
  bd_path identity, claim;
  BD_CHECK(identity_path(identity, folder));
  BD_CHECK(bd_path_beside(claim, identity, ".running"));
  bd_status comparison = bd_file_read(arena, identity, &folder->earlier_identity);
  if (comparison == BD_OK) comparison = bd_same_identity(folder->earlier_identity, output->identity);
  const bool is_ours = comparison == BD_OK;
  const char *difference;
  BD_CHECK(bd_arena_printf(arena, &difference, "%s", is_ours ? "its settings were different" : bd_error()));
  BD_CHECK(bd_lock_file(claim, is_ours ? LOCK_SH : LOCK_EX, BD_LAST_JOB_SECONDS, &folder->claim));
  folder->claimed = true;

  survey s = {.folder = folder};
  BD_CHECK(visit_receipts(&s, count_receipt));
  folder->replaces_another_job = s.foreign;
  if (*s.orphan)
    return bd_fail(BD_ERR_USAGE,
                   "%s holds another job's results: %s; this command would not redo all of them, such as %s, so give "
                   "all their inputs with --overwrite, remove those results, or choose another --output",
                   output->path, difference, s.orphan);
  if (s.foreign && !output->overwrite)
    return bd_fail(BD_ERR_USAGE, "%s holds another job's results: %s; --overwrite replaces them", output->path,
                   difference);
  if (!s.foreign) BD_CHECK(bd_manifest_write(folder, bd_folder_is_complete(folder, false)));
  if (!is_ours) BD_CHECK(bd_file_replace(identity, (bd_text){output->identity, strlen(output->identity)}));
  if (s.stray)
    bd_notice(
        "%s also holds results of %d file%s that this command does not read, such as %s; the manifest leaves them out",
        output->path, s.stray, s.stray > 1 ? "s" : "", s.stray_input);
  return flock(folder->claim, LOCK_SH) ? bd_fail_on("lock", claim) : BD_OK;
}

bd_status bd_folder_begin(bd_arena *arena, bd_folder_job *folder) {
  int lock;
  BD_CHECK(bd_folder_lock(folder->output, &lock));
  const bd_status status = adopt(arena, folder);
  if (status != BD_OK) bd_folder_release(folder);
  close(lock);
  return status;
}

/* For a job that has replaced nothing. The earlier manifest still holds. */
static bd_status hand_back(const bd_folder_job *folder) {
  bd_path identity;
  int lock;
  BD_CHECK(identity_path(identity, folder));
  BD_CHECK(bd_folder_lock(folder->output, &lock));
  const bool is_alone = flock(folder->claim, LOCK_EX | LOCK_NB) == 0;
  const bd_status status =
      is_alone && folder->earlier_identity.size ? bd_file_replace(identity, folder->earlier_identity) : BD_OK;
  close(lock);
  return status;
}

/* Another job may end meanwhile, and locks may be local to a host. But whoever writes last also looks last. */
static bd_status settle_manifest(const bd_folder_job *folder, bool *complete) {
  bool written;
  *complete = bd_folder_is_complete(folder, true);
  do {
    int lock;
    written = *complete;
    if (written && folder->replaces_another_job) BD_CHECK(remove_foreign_results(folder));
    BD_CHECK(bd_folder_lock(folder->output, &lock));
    const bd_status status = bd_manifest_write(folder, written);
    close(lock);
    BD_CHECK(status);
    *complete = bd_folder_is_complete(folder, true);
  } while (*complete != written);
  return BD_OK;
}

bd_status bd_folder_end(const bd_folder_job *folder, bool succeeded) {
  survey s = {.folder = folder};
  bool complete;
  if (folder->replaces_another_job) BD_CHECK(visit_receipts(&s, count_receipt));
  if (!succeeded && s.foreign && !s.own) return hand_back(folder);
  bd_folder_sweep(folder);
  BD_CHECK(settle_manifest(folder, &complete));
  if (complete) return BD_OK;
  if (s.foreign)
    bd_notice("%s still holds the earlier job's results of %d file%s, which the manifest leaves out",
              folder->output->path, s.foreign, s.foreign > 1 ? "s" : "");
  return succeeded && !folder->limited ? bd_folder_check_shard(folder) : BD_OK;
}

void bd_folder_release(bd_folder_job *folder) {
  if (folder->claimed) close(folder->claim);
  folder->claimed = false;
}
