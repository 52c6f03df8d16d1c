/* The locked folder in which an output is made, beside its final place. Files leave it all or none:
 * once the list of moves is written, whoever next opens the workshop finishes them. */
#pragma once

#include "launch/output/output.h"

#define BD_MOVES "moves"

/* How long to wait for a lock: ranks outlive a killed mpirun by a second, and a requeued job may start within it. */
enum { BD_LAST_JOB_SECONDS = 3 };

typedef struct {
  const bd_output *output;
  bd_path path;
  int lock; /* the descriptor of the journal, or -1 */
  bd_buffer moves;
} bd_workshop;

/* For the output file `target`. Fails if another job holds it. */
bd_status bd_workshop_open(bd_workshop *workshop, const bd_output *output, const char *target);

/* Whether the workshop of `target` holds a file of this name. */
bool bd_workshop_has(const bd_output *output, const char *target, const char *name);

/* Finishes the moves of a job that was killed while it published. */
bd_status bd_workshop_recover(const bd_workshop *workshop);

/* Removes the workshop of `target`, if there is one, after finishing its moves. */
bd_status bd_workshop_retire(const bd_output *output, const char *target);

/* Adds a move from the workshop's file `from` to the path `to` beside it. With `from` empty, `to` is only removed.
 * The file that is at `to` now will go, and a later one only with --overwrite. */
bd_status bd_workshop_plan_move(bd_workshop *workshop, const char *from, const char *to);

/* Syncs the files, moves them in the order planned, and removes the workshop. */
bd_status bd_workshop_publish(bd_workshop *workshop);

/* Removes every file but the journal. */
bd_status bd_workshop_clear(const bd_workshop *workshop);

/* Releases the lock. Unless `keep`, removes the workshop. */
void bd_workshop_close(bd_workshop *workshop, bool keep);

/* Locks `path`, which is created if need be, with flock's LOCK_EX or LOCK_SH, and gives a descriptor for reading and
 * writing. Waits up to `seconds`. The holder may remove the file. */
bd_status bd_lock_file(const char *path, int kind, double seconds, int *descriptor);
