/* What the files of dist/ share about MPI. */
#pragma once

#include <mpi.h>

#include "dist/group.h"

/* MPI counts are ints, so a transfer goes in pieces of at most this many bytes. */
enum { BD_PIECE_BYTES = 1 << 30 };

static inline MPI_Comm bd_communicator(const bd_group *group) { return MPI_Comm_f2c(group->handle); }

bd_group bd_group_of(MPI_Comm communicator);

/* One pause in a polling loop that began at `since`. MPI's own waits keep a core busy for as long as they last. */
void bd_pause(double since);

void bd_wait(MPI_Request *request);
