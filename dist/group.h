/* A set of ranks that exchange host memory over MPI. Sizes are 64-bit; large transfers go in pieces.
 * A function marked collective is called by every rank of the group. A failure of MPI itself ends the job. */
#pragma once

#include "base/buffer.h"

BD_BEGIN_C

typedef struct {
  int rank, size;
  int handle; /* the communicator's Fortran handle, which keeps mpi.h out of this header */
} bd_group;

/* For a process that has not started MPI. It serves the functions of this header. */
bd_group bd_group_alone(void);

/* Collective. Ranks of one colour form a group, in their present order. */
bd_group bd_group_split(const bd_group *group, int colour);

/* Collective. The ranks on the caller's host. */
bd_group bd_group_on_host(const bd_group *group);

/* Collective. Accepts a zeroed group, and leaves one. */
void bd_group_free(bd_group *group);

/* Collective. Every rank gets the status and message of the lowest rank that failed.
 * Unless all ranks failed alike, the message names that rank and its host. */
bd_status bd_agree(const bd_group *group, bd_status status);

/* Collective. Ranks that wait long sleep, and leave their cores to others. */
void bd_broadcast(const bd_group *group, int root, void *data, size_t bytes);

/* Collective. `all` receives every rank's `bytes`, in rank order. */
void bd_gather_all(const bd_group *group, const void *mine, void *all, size_t bytes);

/* Collective. Wraps round on overflow. */
uint64_t bd_sum(const bd_group *group, uint64_t mine);

/* Collective. */
void bd_barrier(const bd_group *group);

/* "rank 2 on node17", with the caller's rank in the whole job. */
const char *bd_who_am_i(void);

BD_END_C
