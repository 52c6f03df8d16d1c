#include "checkpoint/hub_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

enum { LARGE_BYTES = 10000000 };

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

/* A file that gets its final name only when it is whole. Unlike bd_file_replace, it may have rival writers. */
typedef struct {
  bd_path path;
  int descriptor;
} draft;

/* Under a lock the name is fixed, so that it replaces what a killed process left. Otherwise it is this process's own.
 */
static bd_status draft_open(const bd_hub_cache *cache, const char *name, bool locked, draft *out) {
  char host[HOST_NAME_MAX + 1] = "";
  if (!locked) gethostname(host, sizeof host - 1);
  BD_CHECK(bd_path_printf(out->path, "%s/blobs/%s.%s%d.incomplete", cache->folder, name, host, locked ? 0 : getpid()));
  unlink(out->path);
  return create(out->path, O_EXCL | O_APPEND, &out->descriptor);
}

/* Keeps the file as `path` if `status` is BD_OK, and removes it otherwise. */
static bd_status draft_close(const draft *file, bd_status status, const char *path) {
  if (status == BD_OK && (fsync(file->descriptor) || rename(file->path, path))) status = cannot_write(path);
  close(file->descriptor);
  if (status != BD_OK) unlink(file->path);
  return status;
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

bd_status bd_hub_cache_look(const bd_hub_cache *cache, const char *name, bd_file_state *out) {
  bd_path link, mark;
  BD_CHECK(bd_path_printf(link, "%s/%s", cache->snapshot, name));
  BD_CHECK(absence_mark(cache, name, mark));
  if (is_there(link))
    *out = BD_FILE_CACHED;
  else if (bd_file_exists(link) || bd_json_member(cache->tree, name))
    *out = BD_FILE_NOT_FETCHED;
  else
    *out = cache->tree || is_there(mark) ? BD_FILE_ABSENT : BD_FILE_UNKNOWN;
  return BD_OK;
}

/* False on a file system that has no locks. Processes there may each download the file, which is safe. */
static bool wait_for_lock(int lock, const char *name, const bd_hub_file *file) {
  if (flock(lock, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK && file->size >= LARGE_BYTES) bd_notice("waiting for another process to download %s", name);
  return TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) == 0;
}

static bd_status link_blob(const bd_hub_cache *cache, const char *name, const char *etag) {
  bd_path link;
  const char *target;
  BD_CHECK(bd_path_printf(link, "%s/%s", cache->snapshot, name));
  if (is_there(link)) return BD_OK;
  BD_CHECK(bd_arena_printf(cache->arena, &target, "../../blobs/%s", etag));
  for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
    BD_CHECK(bd_arena_printf(cache->arena, &target, "../%s", target));
  BD_CHECK(make_parents(link));
  if (bd_file_exists(link) && !is_there(link)) unlink(link);
  return symlink(target, link) && errno != EEXIST ? cannot_write(link) : BD_OK;
}

bd_status bd_hub_cache_add(const bd_hub_cache *cache, bd_hub_client *client, const char *name,
                           const bd_hub_file *file) {
  bd_status status = BD_OK;
  bd_path lock_path, blob;
  int lock;
  BD_CHECK(bd_path_printf(lock_path, "%s/%s.lock", cache->locks, file->etag));
  BD_CHECK(bd_path_printf(blob, "%s/blobs/%s", cache->folder, file->etag));
  BD_CHECK(create(lock_path, 0, &lock));
  const bool locked = wait_for_lock(lock, name, file);
  if (!is_there(blob)) {
    draft download;
    BD_TRY(draft_open(cache, file->etag, locked, &download));
    if (file->size >= LARGE_BYTES)
      bd_notice("downloading %s of %s (%.0f MB)", name, client->model, 1e-6 * (double)file->size);
    BD_TRY(draft_close(&download, bd_hub_download(client, file, download.descriptor, download.path), blob));
  }
  BD_TRY(link_blob(cache, name, file->etag));
done:
  close(lock);
  return status;
}

void bd_hub_cache_note_absence(const bd_hub_cache *cache, const char *name) {
  bd_path mark;
  int descriptor;
  if (absence_mark(cache, name, mark) == BD_OK && create(mark, 0, &descriptor) == BD_OK) close(descriptor);
}

void bd_hub_cache_note_revision(const bd_hub_cache *cache, const char *revision) {
  bd_path path;
  draft ref;
  if (bd_path_printf(path, "%s/refs/%s", cache->folder, revision) == BD_OK && make_parents(path) == BD_OK &&
      draft_open(cache, "ref", false, &ref) == BD_OK)
    draft_close(&ref, bd_write(ref.descriptor, ref.path, cache->commit, strlen(cache->commit)), path);
}
