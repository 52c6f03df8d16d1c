/* Ends a job that has stalled. Ranks pass heartbeats round a ring, on a thread of their own, which notices a frozen
 * rank or a cut link; and each rank times its threads' work, which notices a stuck device or file system. */
#pragma once

#include "dist/group.h"

/* Collective. `give_up` is called on the watchdog's thread, with the reason in bd_error(), and does not return. */
bd_status bd_watchdog_start(const bd_group *world, double seconds, void (*give_up)(void));

/* Marks the start and end of work on the calling thread that should take far less than the deadline.
 * Marks do not nest: a second start restarts the clock. */
void bd_watchdog_busy(bool busy);

/* The same for work on regular files, which may take any time: it has stalled only if the thread stops running. */
void bd_watchdog_at_files(bool busy);

/* Collective, also after a failed start. */
void bd_watchdog_stop(void);
