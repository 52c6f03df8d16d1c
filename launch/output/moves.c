#include "launch/output/moves.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "launch/output/guard.h"

enum { STAMP_BYTES = 64 };

/* Tells a file from one that takes its place. Empty if there is none. */
static void stamp(char out[STAMP_BYTES], const char *path) {
  struct stat info;
  *out = '\0';
  if (lstat(path, &info)) return;
  snprintf(out, STAMP_BYTES, "%" PRId64 ":%" PRId64 ".%09ld", (int64_t)info.st_size, (int64_t)info.st_mtim.tv_sec,
           info.st_mtim.tv_nsec);
}

bd_status bd_moves_add(bd_moves *moves, const bd_workshop *workshop, const char *from, const char *to) {
  BD_CHECK(bd_check_not_input(workshop->output, to));
  char replaced[STAMP_BYTES];
  stamp(replaced, to);
  moves->replaces_files |= *replaced != '\0';
  bd_buffer_printf(&moves->text, "%s%c%s%c%s%c", from, 0, bd_base_name(to), 0, replaced, 0);
  return bd_buffer_status(&moves->text);
}

typedef struct {
  bd_path from, to;     /* `from` is empty for a removal */
  const char *replaced; /* the stamp of what was at `to` */
} move;

typedef struct {
  const bd_workshop *workshop;
  bd_text list;
  bool recovering; /* so that some files may have moved already */
  bd_path first;   /* where the first new file goes */
  bool whole;
} mover;

static bd_status next_move(const mover *by, const char **next, move *out) {
  const bd_workshop *workshop = by->workshop;
  const char *fields[3];
  for (size_t i = 0; i < BD_COUNT(fields); i++) {
    if (*next >= by->list.data + by->list.size || strchr(*next, '/'))
      return bd_fail(BD_ERR_IO, "%s/" BD_MOVES " is damaged; remove %s", workshop->path, workshop->path);
    fields[i] = *next;
    *next += strlen(*next) + 1;
  }
  out->replaced = fields[2];
  *out->from = '\0';
  if (*fields[0]) BD_CHECK(bd_workshop_path(out->from, workshop, fields[0]));
  return bd_path_beside(out->to, workshop->path, fields[1]);
}

static bd_status each_move(mover *by, bd_status (*action)(mover *by, const move *m)) {
  for (const char *next = by->list.data; next < by->list.data + by->list.size;) {
    move m;
    BD_CHECK(next_move(by, &next, &m));
    BD_CHECK(action(by, &m));
  }
  return BD_OK;
}

static bool is_pending(const move *m) { return *m->from && bd_file_exists(m->from); }

/* Finds all that can be known to fail while the old files are still there. */
static bd_status check_move(mover *by, const move *m) {
  if (!*m->from) return BD_OK;
  if (!is_pending(m)) {
    by->whole &= by->recovering && bd_file_exists(m->to);
    return BD_OK;
  }
  char present[STAMP_BYTES];
  stamp(present, m->to);
  if (strcmp(present, m->replaced) != 0) BD_CHECK(bd_may_create(by->workshop->output, m->to));
  if (!*by->first) memcpy(by->first, m->to, sizeof m->to);
  return bd_check_not_input(by->workshop->output, m->to);
}

/* Old files go before any new one comes, so that the two kinds are never seen together. The last of them goes by the
 * first rename, so that an output of one file is never missing. */
static bd_status make_room(mover *by, const move *m) {
  char present[STAMP_BYTES];
  stamp(present, m->to);
  const bool goes = *m->from ? is_pending(m) : strcmp(present, m->replaced) == 0;
  if (!goes || !*present || strcmp(m->to, by->first) == 0) return BD_OK;
  BD_CHECK(bd_check_not_input(by->workshop->output, m->to));
  return bd_remove_file(m->to);
}

static bd_status give_name(mover *by, const move *m) {
  if (!*m->from || (by->recovering && !is_pending(m))) return BD_OK;
  return rename(m->from, m->to) ? bd_fail_on("write", m->to) : BD_OK;
}

/* Safe to repeat. Does nothing unless every new file is still to be had. */
static bd_status carry_out(mover *by) {
  bd_path folder;
  by->whole = true;
  BD_CHECK(each_move(by, check_move));
  BD_CHECK(bd_workshop_check(by->workshop));
  if (!by->whole) return BD_OK;
  BD_CHECK(each_move(by, make_room));
  BD_CHECK(each_move(by, give_name));
  BD_CHECK(bd_path_beside(folder, by->workshop->path, "."));
  BD_CHECK(bd_sync(folder));
  return by->recovering ? bd_workshop_check(by->workshop) : BD_OK;
}

bd_status bd_moves_publish(const bd_moves *moves, const bd_workshop *workshop) {
  mover by = {workshop, {moves->text.data, moves->text.size}, .recovering = false};
  bd_path list;
  BD_CHECK(bd_workshop_path(list, workshop, BD_MOVES));
  BD_CHECK(bd_file_replace(list, by.list));
  if (moves->replaces_files) BD_CHECK(bd_sync(workshop->path)); /* The new files' names have to outlast a crash. */
  BD_CHECK(carry_out(&by));
  return by.whole ? BD_OK : bd_fail(BD_ERR_IO, "files in %s were removed while this job wrote them", workshop->path);
}

bd_status bd_moves_recover(const bd_workshop *workshop, bool *published) {
  bd_status status = BD_OK;
  bd_arena arena = {0};
  mover by = {workshop, .recovering = true};
  bd_path list;
  BD_TRY(bd_workshop_path(list, workshop, BD_MOVES));
  BD_TRY(bd_file_read(&arena, list, &by.list));
  BD_TRY(carry_out(&by));
  *published = by.whole && *by.first;
  if (*published) bd_notice("an earlier run had finished the files in %s, which now have their names", workshop->path);
done:
  bd_arena_free(&arena);
  return status;
}
