#include "checkpoint/hub_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "checkpoint/hub_digest.h"

enum { LARGE_BYTES = 10000000, DOWNLOADS = 3, ABANDONED_SECONDS = 20 * 60 };

static const char ABSENCE_MARK[] = "bert_dist absence 1\n";

/* Unlike bd_file_exists, false for a link whose blob was deleted: that file can be fetched again. */
static bool is_there(const char *path) { return access(path, F_OK) == 0; }

static bd_status with_advice(bd_status status) {
  return status == BD_OK ? BD_OK : bd_fail(status, "%s (HF_HUB_CACHE chooses another cache)", bd_error());
}

static bd_status cannot_write(const char *path) { return with_advice(bd_fail_on("write", path)); }

static bd_status make_parents(const char *path) {
  bd_path parent;
  BD_CHECK(bd_path_printf(parent, "%.*s", (int)(bd_base_name(path) - path), path));
  return with_advice(bd_make_folders(parent));
}

static bd_status create(const char *path, int flags, int *descriptor) {
  BD_CHECK(make_parents(path));
  *descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
  return *descriptor < 0 ? cannot_write(path) : BD_OK;
}

bd_status bd_hub_cache_open(bd_arena *arena, const char *root, const char *model, const char *revision,
                            bd_hub_cache *out) {
  *out = (bd_hub_cache){.arena = arena};
  const int owner = (int)strcspn(model, "/");
  bd_path name, ref;
  BD_CHECK(bd_path_printf(name, "models--%.*s%s%s", owner, model, model[owner] ? "--" : "",
                          model[owner] ? model + owner + 1 : ""));
  BD_CHECK(bd_arena_printf(arena, &out->folder, "%s/%s", root, name));
  BD_CHECK(bd_arena_printf(arena, &out->locks, "%s/.locks/%s", root, name));
  if (bd_is_commit(revision)) return bd_hub_cache_choose(out, revision);

  BD_CHECK(bd_path_printf(ref, "%s/refs/%s", out->folder, revision));
  if (!is_there(ref)) return BD_OK;
  bd_text text;
  const char *commit;
  BD_CHECK(bd_file_read(arena, ref, &text));
  BD_CHECK(bd_arena_printf(arena, &commit, "%.*s", (int)strcspn(text.data, "\r\n"), text.data));
  return bd_is_commit(commit) ? bd_hub_cache_choose(out, commit) : BD_OK;
}

bd_status bd_hub_cache_choose(bd_hub_cache *cache, const char *commit) {
  cache->commit = commit;
  bd_path path;
  const bd_json *tree;
  BD_CHECK(bd_path_printf(path, "%s/trees/%s.json", cache->folder, commit));
  if (is_there(path) && bd_json_read(cache->arena, path, &tree) == BD_OK) {
    const bd_json *version = bd_json_member(tree, "format_version");
    if (version && version->number == 1) cache->tree = bd_json_member(tree, "files");
  }
  return bd_arena_printf(cache->arena, &cache->snapshot, "%s/snapshots/%s", cache->folder, commit);
}

static bd_status absence_mark(const bd_hub_cache *cache, const char *name, bd_path out) {
  return bd_path_printf(out, "%s/.no_exist/%s/%s", cache->folder, cache->commit, name);
}

/* A link names its file's hash. */
static bd_status look_for_damage(const char *link, bd_file_state *state) {
  bd_path blob = "";
  bool matches = true;
  if (readlink(link, blob, sizeof blob - 1) > 0) BD_CHECK(bd_file_matches_etag(link, bd_base_name(blob), &matches));
  if (!matches) *state = BD_FILE_DAMAGED;
  return BD_OK;
}

bd_status bd_hub_cache_look(const bd_hub_cache *cache, const char *name, bool hashes, bd_file_state *out) {
  bd_path link, mark;
  struct stat marked;
  BD_CHECK(bd_path_printf(link, "%s/%s", cache->snapshot, name));
  BD_CHECK(absence_mark(cache, name, mark));
  if (is_there(link))
    *out = BD_FILE_CACHED;
  else if (bd_file_exists(link) || bd_json_member(cache->tree, name))
    *out = BD_FILE_NOT_FETCHED;
  else if (cache->tree)
    *out = BD_FILE_ABSENT;
  else if (stat(mark, &marked))
    *out = BD_FILE_UNKNOWN;
  else
    *out = marked.st_size ? BD_FILE_ABSENT : BD_FILE_SAID_ABSENT;
  return hashes && *out == BD_FILE_CACHED ? look_for_damage(link, out) : BD_OK;
}

/* It only saves downloads: where there are no locks, or they are local to a host, each process has its own draft. */
static void wait_for_lock(int lock, const char *name, const bd_hub_file *file) {
  if (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  if (file->size >= LARGE_BYTES) bd_notice("waiting for another process to download %s", name);
  TEMP_FAILURE_RETRY(flock(lock, LOCK_EX));
}

/* A file on its way into the cache. */
typedef struct {
  const bd_hub_cache *cache;
  bd_hub_client *client;
  const char *name;
  const bd_hub_file *file;
  bd_path blob, link, draft_prefix;
  const char *link_target;
  bool is_mending; /* The snapshot had the file before the wait for the lock. */
} arrival;

static bool is_intact(const arrival *a, const char *path) {
  struct stat info;
  bool matches;
  return stat(path, &info) == 0 && (a->file->size < 0 || info.st_size == a->file->size) &&
         bd_file_matches_etag(path, a->file->etag, &matches) == BD_OK && matches;
}

/* False where the file system or the user allows no links. */
static bool link_blob(const arrival *a) {
  if (a->client->settings->avoids_links) return false;
  if (symlink(a->link_target, a->link) == 0) return true;
  bd_path present = "";
  return readlink(a->link, present, sizeof present - 1) > 0 && strcmp(present, a->link_target) == 0;
}

static bd_status download_intact(const arrival *a, int descriptor, const char *draft) {
  for (int attempt = 0; attempt < DOWNLOADS; attempt++) {
    bool matches;
    BD_CHECK(bd_truncate(descriptor, draft, 0));
    BD_CHECK(bd_hub_download(a->client, a->file, descriptor, draft));
    BD_CHECK(with_advice(bd_sync_written(descriptor, draft, lseek(descriptor, 0, SEEK_CUR))));
    BD_CHECK(bd_file_matches_etag(draft, a->file->etag, &matches));
    if (matches) return BD_OK;
  }
  return bd_fail(BD_ERR_IO, "cannot fetch %s: %d times it came without the hash that the hub states, %s", a->file->url,
                 DOWNLOADS, a->file->etag);
}

static bd_status download(const arrival *a) {
  bd_status status = BD_OK;
  bd_path unique, draft;
  int descriptor;
  BD_CHECK(bd_unique_path(unique, a->draft_prefix));
  BD_CHECK(bd_path_printf(draft, "%s.incomplete", unique));
  BD_CHECK(create(draft, O_EXCL | O_APPEND, &descriptor));
  if (a->file->size >= LARGE_BYTES)
    bd_notice("downloading %s of %s (%.0f MB)", a->name, a->client->model, 1e-6 * (double)a->file->size);
  BD_TRY(download_intact(a, descriptor, draft));
  BD_TRY(with_advice(bd_close_written(&descriptor, draft)));
  const char *place = link_blob(a) ? a->blob : a->link;
  if (rename(draft, place)) status = cannot_write(place);
done:
  if (descriptor >= 0) close(descriptor);
  if (status != BD_OK) unlink(draft);
  return status;
}

/* Removes what killed processes left: the file's drafts that were last written before `cutoff`. */
static void remove_drafts(const arrival *a, time_t cutoff) {
  bd_path blobs;
  DIR *folder = bd_path_beside(blobs, a->blob, ".") == BD_OK ? opendir(blobs) : NULL;
  if (!folder) return;
  const char *prefix = bd_base_name(a->draft_prefix);
  for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
    struct stat info;
    if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0) continue;
    if (fstatat(dirfd(folder), entry->d_name, &info, 0) == 0 && info.st_mtime < cutoff)
      unlinkat(dirfd(folder), entry->d_name, 0);
  }
  closedir(folder);
}

static bd_status bring(const arrival *a) {
  if (a->is_mending ? is_intact(a, a->link) : is_there(a->link)) return BD_OK;
  if (!a->is_mending && is_intact(a, a->blob) && link_blob(a)) return BD_OK;
  remove_drafts(a, time(NULL) - ABANDONED_SECONDS);
  const bd_status status = download(a);
  /* A rival on another host that finishes first removes this draft with the rest. */
  if (status != BD_OK && !is_intact(a, a->link)) return status;
  remove_drafts(a, INT64_MAX);
  return BD_OK;
}

bd_status bd_hub_cache_add(const bd_hub_cache *cache, bd_hub_client *client, const char *name,
                           const bd_hub_file *file) {
  arrival a = {cache, client, name, .file = file};
  bd_path lock_path, mark;
  BD_CHECK(bd_path_printf(lock_path, "%s/%s.lock", cache->locks, file->etag));
  BD_CHECK(absence_mark(cache, name, mark));
  BD_CHECK(bd_path_printf(a.blob, "%s/blobs/%s", cache->folder, file->etag));
  BD_CHECK(bd_path_printf(a.draft_prefix, "%s.bert_dist-", a.blob));
  BD_CHECK(bd_path_printf(a.link, "%s/%s", cache->snapshot, name));
  BD_CHECK(bd_arena_printf(cache->arena, &a.link_target, "../../blobs/%s", file->etag));
  for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
    BD_CHECK(bd_arena_printf(cache->arena, &a.link_target, "../%s", a.link_target));
  BD_CHECK(make_parents(a.link));
  a.is_mending = is_there(a.link);

  unlink(mark); /* A wrong one would mislead transformers too. */
  int lock;
  BD_CHECK(create(lock_path, 0, &lock));
  wait_for_lock(lock, name, file);
  const bd_status status = bring(&a);
  close(lock);
  return status;
}

static void note(const char *path, const char *text) {
  if (make_parents(path) == BD_OK) bd_file_replace(path, (bd_text){text, strlen(text)});
}

void bd_hub_cache_note_absence(const bd_hub_cache *cache, const char *name) {
  bd_path mark;
  if (absence_mark(cache, name, mark) == BD_OK) note(mark, ABSENCE_MARK);
}

void bd_hub_cache_note_revision(const bd_hub_cache *cache, const char *revision) {
  bd_path ref;
  if (bd_path_printf(ref, "%s/refs/%s", cache->folder, revision) == BD_OK) note(ref, cache->commit);
}
