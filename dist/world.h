/* The start and end of a program's MPI. */
#pragma once

#include <sys/types.h>

#include "dist/group.h"

/* Whether mpirun, srun or the like started this process. */
bool bd_launched(void);

/* The mpirun, or its daemon, that this process descends from; or 0. */
pid_t bd_find_mpirun(void);

/* Whether mpirun itself started this process, as any rank but 0. Needs no MPI. */
bool bd_is_later_rank_of_mpirun(void);

/* Gives all ranks, or one rank when there is no launcher. After a failure `world` is still usable for the report. */
bd_status bd_world_start(bd_group *world);

/* Collective. With a code other than 0, it may end the process itself. */
void bd_world_end(int exit_code);

/* Ends every rank, for a failure that the others cannot be told of. */
_Noreturn void bd_world_abort(int exit_code);

/* "Open MPI v4.1.4" */
const char *bd_mpi_version(void);
