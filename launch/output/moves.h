/* Files leave a workshop all or none: once the list of moves is written, whoever next opens it finishes them. */
#pragma once

#include "launch/output/workshop.h"

/* A zeroed list is empty. */
typedef struct {
  bd_buffer text;
  bool replaces_files;
} bd_moves;

/* Adds a move from the workshop's file `from`, which is on the disk, to the path `to` beside it. With `from` empty,
 * `to` is only removed. The file that is at `to` now will go, and a later one only with --overwrite. */
bd_status bd_moves_add(bd_moves *moves, const bd_workshop *workshop, const char *from, const char *to);

/* Moves the files in the order of the list. */
bd_status bd_moves_publish(const bd_moves *moves, const bd_workshop *workshop);

/* Finishes the moves of a job that was killed while it published. Nothing is `published` if one of its files is gone,
 * or if all had their names before, since anything may have taken their place. */
bd_status bd_moves_recover(const bd_workshop *workshop, bool *published);
