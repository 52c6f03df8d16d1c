#include "launch/output/workshop.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

#define CLAIM_PREFIX "claim-"
#define WORK_FILES "@(part-|" BD_MOVES "|" BD_DRAFT_PREFIX ")*"

enum { RELEASE_SECONDS = 2 };

static bool is_still_named(int descriptor, const char *path) {
  struct stat held, named;
  return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

bd_status bd_lock_file(const char *path, int kind, double seconds, int *descriptor) {
  bd_path folder;
  BD_CHECK(bd_path_beside(folder, path, ""));
  for (const double start = bd_now();; usleep(20000)) {
    BD_CHECK(bd_make_folders(folder));
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0 && errno != ENOENT) return bd_fail_on("write", path);
    const int error = *descriptor < 0 ? EWOULDBLOCK : flock(*descriptor, kind | LOCK_NB) ? errno : 0;
    if (!error && is_still_named(*descriptor, path)) return BD_OK;
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
    if (error && error != EWOULDBLOCK)
      return bd_fail(BD_ERR_IO, "cannot lock %s: %s; the file system has to support flock", path, strerror(error));
    if (bd_now() - start > seconds) return bd_fail(BD_ERR_IO, "another job is writing to %s", folder);
  }
}

static bd_status locate(bd_path path, const bd_output *output, const char *target) {
  const char *name = bd_base_name(target);
  /* In a folder it is hidden, so that whoever reads the folder as a data set passes over it. */
  return bd_path_printf(path, "%.*s%s%s.partial", (int)(name - target), target, output->kind == BD_TO_FOLDER ? "." : "",
                        name);
}

bd_status bd_workshop_file(bd_path path, const bd_output *output, const char *target, const char *name) {
  bd_path folder;
  BD_CHECK(locate(folder, output, target));
  return bd_path_printf(path, "%s/%s", folder, name);
}

bool bd_workshop_has(const bd_output *output, const char *target, const char *name) {
  bd_path path;
  return bd_workshop_file(path, output, target, name) == BD_OK && bd_file_exists(path);
}

bd_status bd_workshop_path(bd_path path, const bd_workshop *workshop, const char *name) {
  return bd_path_printf(path, "%s/../%s", workshop->claim, name);
}

bd_status bd_workshop_check(const bd_workshop *workshop) {
  if (bd_file_exists(workshop->claim)) return BD_OK;
  return bd_fail(BD_ERR_IO, "%s was removed, or taken over by another job, while this one wrote to it", workshop->path);
}

/* Removes the files, or with AT_REMOVEDIR the empty folders, whose names match. This job's claim stays. */
static bd_status remove_matching(const bd_workshop *workshop, const char *pattern, int kind) {
  bd_status status = BD_OK;
  bd_path path;
  BD_CHECK(bd_workshop_path(path, workshop, "."));
  DIR *folder = opendir(path);
  if (!folder) return bd_fail_on("read", workshop->path);
  for (const struct dirent *entry; (entry = readdir(folder));) {
    const char *name = entry->d_name;
    if (fnmatch(pattern, name, FNM_EXTMATCH) != 0 || strcmp(name, bd_base_name(workshop->claim)) == 0) continue;
    if (unlinkat(dirfd(folder), name, kind) && errno != ENOENT) BD_TRY(bd_fail_on("clear", workshop->path));
  }
done:
  closedir(folder);
  return status;
}

/* Of two jobs that do this at once, at least one sees the other's claim. */
static bd_status stake_claim(bd_workshop *workshop, const char *journal) {
  bd_path prefix;
  BD_CHECK(bd_path_beside(prefix, journal, CLAIM_PREFIX));
  BD_CHECK(bd_unique_path(workshop->claim, prefix));
  if (mkdir(workshop->claim, 0777)) return bd_fail_on("write", workshop->path);
  BD_CHECK(remove_matching(workshop, CLAIM_PREFIX "*", AT_REMOVEDIR));
  if (!is_still_named(workshop->lock, journal)) rmdir(workshop->claim);
  return bd_workshop_check(workshop);
}

bd_status bd_workshop_open(bd_workshop *workshop, const bd_output *output, const char *target) {
  *workshop = (bd_workshop){.output = output, .lock = -1};
  bd_path journal;
  BD_CHECK(locate(workshop->path, output, target));
  BD_CHECK(bd_path_printf(journal, "%s/" BD_JOURNAL, workshop->path));
  BD_CHECK(bd_lock_file(journal, LOCK_EX, BD_LAST_JOB_SECONDS, &workshop->lock));
  const bd_status status = stake_claim(workshop, journal);
  if (status != BD_OK) bd_workshop_close(workshop, true);
  return status;
}

void bd_workshop_restrict(const bd_workshop *workshop, const char *old) {
  struct stat file, folder;
  if (stat(old, &file) || file.st_mode & S_IROTH || stat(workshop->path, &folder)) return;
  const bool group_reads = file.st_mode & S_IRGRP && file.st_gid == folder.st_gid;
  chmod(workshop->path, folder.st_mode & ALLPERMS & ~(group_reads ? S_IRWXO : S_IRWXO | S_IRWXG));
}

/* A folder of the same name may be the user's, so only the names that a job makes are ever removed. */
bd_status bd_workshop_clear(const bd_workshop *workshop) { return remove_matching(workshop, WORK_FILES, 0); }

/* NFS and FUSE hide a file that is removed while open, as the lock has to be, and drop it some time after its close. */
static bool holds_only_hidden_files(const char *path) {
  DIR *folder = opendir(path);
  if (!folder) return false;
  bool only = true;
  for (const struct dirent *entry; (entry = readdir(folder));)
    only &= fnmatch("@(.|..|.nfs*|.fuse_hidden*)", entry->d_name, FNM_EXTMATCH) == 0;
  closedir(folder);
  return only;
}

static void remove_folder(const char *path) {
  const double start = bd_now();
  while (rmdir(path) && errno == ENOTEMPTY && holds_only_hidden_files(path) && bd_now() - start < RELEASE_SECONDS)
    usleep(1000);
}

void bd_workshop_close(bd_workshop *workshop, bool keep) {
  if (workshop->lock < 0) return;
  bd_path journal;
  const bool emptied = !keep && bd_workshop_clear(workshop) == BD_OK &&
                       bd_workshop_path(journal, workshop, BD_JOURNAL) == BD_OK && unlink(journal) == 0;
  rmdir(workshop->claim);
  close(workshop->lock);
  workshop->lock = -1;
  if (emptied) remove_folder(workshop->path);
}

/* It stakes no claim, since two that did so at once would each stop the other, and leave the workshop as before. */
void bd_workshop_sweep(const bd_output *output, const char *target) {
  bd_path path;
  DIR *folder = locate(path, output, target) == BD_OK ? opendir(path) : NULL;
  if (!folder) return;
  bool is_claimed = false;
  for (const struct dirent *entry; (entry = readdir(folder));)
    is_claimed |= fnmatch(CLAIM_PREFIX "*", entry->d_name, 0) == 0;
  rewinddir(folder);
  for (const struct dirent *entry; !is_claimed && (entry = readdir(folder));)
    if (fnmatch("@(" BD_JOURNAL "|" WORK_FILES ")", entry->d_name, FNM_EXTMATCH) == 0)
      unlinkat(dirfd(folder), entry->d_name, 0);
  closedir(folder);
  if (!is_claimed) remove_folder(path);
}
