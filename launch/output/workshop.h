/* The locked folder in which an output is made, beside its final place.
 *
 * A lock does not help if the folder is removed and made again, nor where flock is local to a host. So its owner also
 * has a claim: an empty subfolder with a unique name, which the next owner removes. Every path that the owner uses
 * leads into its claim and out again, and so stops working once the files may be another job's. */
#pragma once

#include "launch/output/output.h"

#define BD_JOURNAL "journal"
#define BD_MOVES "moves"

/* How long to wait for a lock: ranks outlive a killed mpirun by a second, and a requeued job may start within it. */
enum { BD_LAST_JOB_SECONDS = 3 };

typedef struct {
  const bd_output *output;
  bd_path path, claim;
  int lock; /* the descriptor of the journal, or -1 */
} bd_workshop;

/* For the output file `target`. Fails if another job holds it. */
bd_status bd_workshop_open(bd_workshop *workshop, const bd_output *output, const char *target);

/* A file in the workshop of `target`, whoever holds that, and whether it exists. */
bd_status bd_workshop_file(bd_path path, const bd_output *output, const char *target, const char *name);
bool bd_workshop_has(const bd_output *output, const char *target, const char *name);

/* Of one of its files. */
bd_status bd_workshop_path(bd_path path, const bd_workshop *workshop, const char *name);

/* Fails once the workshop is no longer this job's. */
bd_status bd_workshop_check(const bd_workshop *workshop);

/* Keeps out whoever may not read the file `old`. */
void bd_workshop_restrict(const bd_workshop *workshop, const char *old);

/* Removes every file but the journal. None may be open. */
bd_status bd_workshop_clear(const bd_workshop *workshop);

/* Releases the lock. Unless `keep`, removes the workshop. */
void bd_workshop_close(bd_workshop *workshop, bool keep);

/* Removes the workshop of `target`, unless a job has a claim in it. */
void bd_workshop_sweep(const bd_output *output, const char *target);

/* Locks `path`, which is created if need be, with flock's LOCK_EX or LOCK_SH, and gives a descriptor for reading and
 * writing. Waits up to `seconds`. The holder may remove the file. */
bd_status bd_lock_file(const char *path, int kind, double seconds, int *descriptor);
