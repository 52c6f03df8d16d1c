#include "launch/output/workshop.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

/* Ranks outlive a killed mpirun by a second, and a requeued job may start within it. */
enum { LOCK_SECONDS = 3 };

bd_status bd_may_create(const bd_output *output, const char *path) {
  if (output->overwrite || !bd_file_exists(path)) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s already exists; --overwrite replaces it", path);
}

static bool is_still_named(int descriptor, const char *path) {
  struct stat held, named;
  return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

bd_status bd_lock_file(const char *path, double seconds, int *descriptor) {
  bd_path folder;
  BD_CHECK(bd_path_printf(folder, "%.*s", (int)(bd_base_name(path) - path), path));
  for (const double start = bd_now();; usleep(20000)) {
    BD_CHECK(bd_make_folders(folder));
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0 && errno != ENOENT) return bd_fail_on("write", path);
    const int error = *descriptor < 0 ? EWOULDBLOCK : flock(*descriptor, LOCK_EX | LOCK_NB) ? errno : 0;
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

static bd_status inside(bd_path path, const bd_workshop *workshop, const char *name) {
  return bd_path_printf(path, "%s/%s", workshop->path, name);
}

static bd_status beside(bd_path path, const bd_workshop *workshop, const char *name) {
  return bd_path_printf(path, "%.*s%s", (int)(bd_base_name(workshop->path) - workshop->path), workshop->path, name);
}

/* A folder of the same name may be the user's, so only the names that a job makes are ever removed. */
static bool is_ours(const char *name) { return strncmp(name, "part-", 5) == 0 || strncmp(name, "moves", 5) == 0; }

bd_status bd_workshop_clear(const bd_workshop *workshop) {
  bd_status status = BD_OK;
  DIR *folder = opendir(workshop->path);
  if (!folder) return bd_fail_on("read", workshop->path);
  for (const struct dirent *entry; status == BD_OK && (entry = readdir(folder));)
    if (is_ours(entry->d_name) && unlinkat(dirfd(folder), entry->d_name, 0))
      status = bd_fail_on("clear", workshop->path);
  closedir(folder);
  return status;
}

void bd_workshop_close(bd_workshop *workshop, bool keep) {
  bd_path journal;
  if (workshop->lock >= 0) {
    const bool removed = !keep && bd_workshop_clear(workshop) == BD_OK &&
                         inside(journal, workshop, "journal") == BD_OK && unlink(journal) == 0;
    close(workshop->lock);
    if (removed) rmdir(workshop->path);
  }
  workshop->lock = -1;
  bd_buffer_free(&workshop->moves);
}

/* Old files go before any new one comes, so that the two kinds are never seen together. Safe to repeat. */
static bd_status carry_out(const bd_workshop *workshop, bd_text moves) {
  bd_path from, to;
  for (int pass = 0; pass < 2; pass++) {
    for (const char *name = moves.data; name < moves.data + moves.size;) {
      const char *new_name = name + strlen(name) + 1;
      if (new_name >= moves.data + moves.size || strchr(name, '/') || strchr(new_name, '/'))
        return bd_fail(BD_ERR_IO, "%s/moves is damaged; remove %s", workshop->path, workshop->path);
      BD_CHECK(inside(from, workshop, name));
      BD_CHECK(beside(to, workshop, new_name));
      const bool pending = !*name || bd_file_exists(from);
      if (pending && pass == 0 && unlink(to) && errno != ENOENT) return bd_fail_on("replace", to);
      if (pending && pass == 1 && *name && rename(from, to)) return bd_fail_on("write", to);
      name = new_name + strlen(new_name) + 1;
    }
  }
  BD_CHECK(beside(to, workshop, "."));
  return bd_sync(to);
}

bd_status bd_workshop_open(bd_workshop *workshop, const bd_output *output, const char *target) {
  *workshop = (bd_workshop){.lock = -1};
  bd_path journal;
  BD_CHECK(locate(workshop->path, output, target));
  BD_CHECK(inside(journal, workshop, "journal"));
  return bd_lock_file(journal, LOCK_SECONDS, &workshop->lock);
}

bd_status bd_workshop_recover(const bd_output *output, const char *target) {
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_workshop workshop = {.lock = -1};
  bd_path list;
  bd_text moves;
  BD_TRY(locate(workshop.path, output, target));
  BD_TRY(inside(list, &workshop, "moves"));
  if (!bd_file_exists(list)) goto done;
  BD_TRY(bd_workshop_open(&workshop, output, target));
  if (!bd_file_exists(list)) goto done;
  BD_TRY(bd_file_read(&arena, list, &moves));
  BD_TRY(carry_out(&workshop, moves));
  bd_notice("an earlier run had finished %s, which now has its name", target);
done:
  bd_workshop_close(&workshop, status != BD_OK);
  bd_arena_free(&arena);
  return status;
}

bd_status bd_workshop_plan_move(bd_workshop *workshop, const bd_output *output, const char *from, const char *to) {
  bd_path path;
  BD_CHECK(beside(path, workshop, to));
  BD_CHECK(bd_may_create(output, path));
  BD_CHECK(inside(path, workshop, from));
  if (*from) BD_CHECK(bd_sync(path));
  bd_buffer_append(&workshop->moves, from, strlen(from) + 1);
  bd_buffer_append(&workshop->moves, to, strlen(to) + 1);
  return bd_buffer_status(&workshop->moves);
}

bd_status bd_workshop_publish(bd_workshop *workshop) {
  const bd_text moves = {workshop->moves.data, workshop->moves.size};
  bd_path list;
  BD_CHECK(inside(list, workshop, "moves"));
  BD_CHECK(bd_file_replace(list, moves));
  BD_CHECK(carry_out(workshop, moves));
  bd_workshop_close(workshop, false);
  return BD_OK;
}
