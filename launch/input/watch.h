/* Notices a file that is cut, rewritten or replaced between its listing and its last row. */
#pragma once

#include <sys/stat.h>

#include "launch/input/input.h"

typedef struct {
  const bd_source *source; /* NULL if there is nothing, or nothing more, to watch */
  struct stat opened;
  double next_look;
} bd_watch;

/* As in bd_source. */
static inline int64_t bd_modified_at(const struct stat *info) {
  return info->st_mtim.tv_sec * INT64_C(1000000000) + info->st_mtim.tv_nsec;
}

/* Just before the source is opened. */
bd_status bd_watch_start(bd_watch *watch, const bd_source *source);

/* After a read. It looks only now and then, which spares a network's file system, unless that read is the `last`. */
bd_status bd_watch_check(bd_watch *watch, bool last);
