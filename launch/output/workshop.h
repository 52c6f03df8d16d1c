/* The locked folder in which an output is made, beside its final place. Files leave it all or none:
 * once the list of moves is written, whoever next opens the workshop finishes them. */
#pragma once

#include "base/file.h"
#include "launch/output/output.h"

typedef struct {
  bd_path path;
  int lock; /* the descriptor of the journal, or -1 */
  bd_buffer moves;
} bd_workshop;

/* For the output file `target`. Fails if another job holds it. */
bd_status bd_workshop_open(bd_workshop *workshop, const bd_output *output, const char *target);

/* Finishes the moves of a job that was killed while it published. */
bd_status bd_workshop_recover(const bd_output *output, const char *target);

/* Adds a move from the workshop's file `from` to the name `to` beside it. With `from` empty, `to` is only removed. */
bd_status bd_workshop_plan_move(bd_workshop *workshop, const bd_output *output, const char *from, const char *to);

/* Syncs the files, moves them in the order planned, and removes the workshop. */
bd_status bd_workshop_publish(bd_workshop *workshop);

/* Removes every file but the journal. */
bd_status bd_workshop_clear(const bd_workshop *workshop);

/* Releases the lock. Unless `keep`, removes the workshop. */
void bd_workshop_close(bd_workshop *workshop, bool keep);

/* Fails if `path` exists and the user has not allowed replacing it. */
bd_status bd_may_create(const bd_output *output, const char *path);

/* Takes an exclusive lock on `path`, which is created if need be, and gives a descriptor for reading and writing.
 * Waits up to `seconds`. The holder may remove the file. */
bd_status bd_lock_file(const char *path, double seconds, int *descriptor);
