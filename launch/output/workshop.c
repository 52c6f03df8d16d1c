#include "launch/output/workshop.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "launch/output/guard.h"

enum { STAMP_BYTES = 64 };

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

static bd_status inside(bd_path path, const bd_workshop *workshop, const char *name) {
  return bd_path_printf(path, "%s/%s", workshop->path, name);
}

bool bd_workshop_has(const bd_output *output, const char *target, const char *name) {
  bd_workshop workshop;
  bd_path path;
  return locate(workshop.path, output, target) == BD_OK && inside(path, &workshop, name) == BD_OK &&
         bd_file_exists(path);
}

/* A folder of the same name may be the user's, so only the names that a job makes are ever removed. */
static bool is_ours(const char *name) {
  return fnmatch("@(part-|" BD_MOVES "|" BD_DRAFT_PREFIX ")*", name, FNM_EXTMATCH) == 0;
}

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

/* Tells a file from one that takes its place. Empty if there is none. */
static void stamp(char out[STAMP_BYTES], const char *path) {
  struct stat info;
  *out = '\0';
  if (lstat(path, &info)) return;
  snprintf(out, STAMP_BYTES, "%" PRId64 ":%" PRId64 ".%09ld", (int64_t)info.st_size, (int64_t)info.st_mtim.tv_sec,
           info.st_mtim.tv_nsec);
}

typedef struct {
  bd_path from, to;     /* `from` is empty for a removal */
  const char *replaced; /* the stamp of what was at `to` */
} move;

static bd_status next_move(const bd_workshop *workshop, const char **next, const char *end, move *out) {
  const char *fields[3];
  for (size_t i = 0; i < BD_COUNT(fields); i++, *next += strlen(*next) + 1) {
    if (*next >= end || strchr(*next, '/'))
      return bd_fail(BD_ERR_IO, "%s/" BD_MOVES " is damaged; remove %s", workshop->path, workshop->path);
    fields[i] = *next;
  }
  out->replaced = fields[2];
  *out->from = '\0';
  if (*fields[0]) BD_CHECK(inside(out->from, workshop, fields[0]));
  return bd_path_beside(out->to, workshop->path, fields[1]);
}

static bd_status make_room(const bd_output *output, const move *m) {
  if (*m->from && !bd_file_exists(m->from)) return BD_OK;
  char present[STAMP_BYTES];
  stamp(present, m->to);
  if (strcmp(present, m->replaced) != 0) {
    if (!*m->from) return BD_OK;
    BD_CHECK(bd_may_create(output, m->to));
  }
  BD_CHECK(bd_check_not_input(output, m->to));
  return bd_remove_file(m->to);
}

/* Old files go before any new one comes, so that the two kinds are never seen together. Safe to repeat. */
static bd_status carry_out(const bd_workshop *workshop, bd_text moves) {
  move m;
  for (int pass = 0; pass < 2; pass++) {
    for (const char *next = moves.data, *end = next + moves.size; next < end;) {
      BD_CHECK(next_move(workshop, &next, end, &m));
      if (pass == 0) BD_CHECK(make_room(workshop->output, &m));
      if (pass == 1 && bd_file_exists(m.from) && rename(m.from, m.to)) return bd_fail_on("write", m.to);
    }
  }
  BD_CHECK(bd_path_beside(m.to, workshop->path, "."));
  return bd_sync(m.to);
}

bd_status bd_workshop_open(bd_workshop *workshop, const bd_output *output, const char *target) {
  *workshop = (bd_workshop){.output = output, .lock = -1};
  bd_path journal;
  BD_CHECK(locate(workshop->path, output, target));
  BD_CHECK(inside(journal, workshop, "journal"));
  return bd_lock_file(journal, LOCK_EX, BD_LAST_JOB_SECONDS, &workshop->lock);
}

bd_status bd_workshop_recover(const bd_workshop *workshop) {
  bd_path list;
  BD_CHECK(inside(list, workshop, BD_MOVES));
  if (!bd_file_exists(list)) return BD_OK;
  bd_arena arena = {0};
  bd_text moves;
  bd_status status = bd_file_read(&arena, list, &moves);
  if (status == BD_OK) status = carry_out(workshop, moves);
  if (status == BD_OK)
    bd_notice("an earlier run had finished the files in %s, which now have their names", workshop->path);
  bd_arena_free(&arena);
  return status;
}

bd_status bd_workshop_retire(const bd_output *output, const char *target) {
  if (!bd_workshop_has(output, target, ".")) return BD_OK;
  bd_workshop workshop;
  bd_status status = bd_workshop_open(&workshop, output, target);
  if (status == BD_OK) status = bd_workshop_recover(&workshop);
  bd_workshop_close(&workshop, status != BD_OK);
  return status;
}

bd_status bd_workshop_plan_move(bd_workshop *workshop, const char *from, const char *to) {
  bd_path path;
  BD_CHECK(bd_check_not_input(workshop->output, to));
  BD_CHECK(inside(path, workshop, from));
  if (*from) BD_CHECK(bd_sync(path));
  char replaced[STAMP_BYTES];
  stamp(replaced, to);
  bd_buffer_printf(&workshop->moves, "%s%c%s%c%s%c", from, 0, bd_base_name(to), 0, replaced, 0);
  return bd_buffer_status(&workshop->moves);
}

bd_status bd_workshop_publish(bd_workshop *workshop) {
  const bd_text moves = {workshop->moves.data, workshop->moves.size};
  bd_path list;
  BD_CHECK(inside(list, workshop, BD_MOVES));
  BD_CHECK(bd_file_replace(list, moves));
  BD_CHECK(carry_out(workshop, moves));
  bd_workshop_close(workshop, false);
  return BD_OK;
}
