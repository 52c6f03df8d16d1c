#include "dist/group.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "dist/mpi_group.h"

bd_group bd_group_of(MPI_Comm communicator) {
  bd_group group = {.handle = MPI_Comm_c2f(communicator)};
  MPI_Comm_rank(communicator, &group.rank);
  MPI_Comm_size(communicator, &group.size);
  return group;
}

enum { NO_COMMUNICATOR = -1 };

bd_group bd_group_alone(void) { return (bd_group){.size = 1, .handle = NO_COMMUNICATOR}; }

/* Each sleep is an eighth of the wait so far, which bounds the delay that sleeping adds.
 * Yielding instead would hand a busy neighbour its whole time slice. */
void bd_pause(double since) {
  const double waited = bd_now() - since;
  if (waited > 30e-6) usleep((useconds_t)fmin(waited / 8 * 1e6, 1000));
}

void bd_wait(MPI_Request *request) {
  const double since = bd_now();
  for (int finished; MPI_Test(request, &finished, MPI_STATUS_IGNORE), !finished;) bd_pause(since);
}

bd_group bd_group_split(const bd_group *group, int colour) {
  if (group->handle == NO_COMMUNICATOR) return *group;
  MPI_Comm part;
  MPI_Comm_split(bd_communicator(group), colour, group->rank, &part);
  return bd_group_of(part);
}

bd_group bd_group_on_host(const bd_group *group) {
  if (group->handle == NO_COMMUNICATOR) return *group;
  MPI_Comm part;
  MPI_Comm_split_type(bd_communicator(group), MPI_COMM_TYPE_SHARED, group->rank, MPI_INFO_NULL, &part);
  return bd_group_of(part);
}

void bd_group_free(bd_group *group) {
  if (group->size && group->handle != NO_COMMUNICATOR) MPI_Comm_free(&(MPI_Comm){bd_communicator(group)});
  *group = (bd_group){0};
}

static int smallest(const bd_group *group, int mine) {
  if (group->size == 1) return mine;
  MPI_Request request;
  MPI_Iallreduce(MPI_IN_PLACE, &mine, 1, MPI_INT, MPI_MIN, bd_communicator(group), &request);
  bd_wait(&request);
  return mine;
}

bd_status bd_agree(const bd_group *group, bd_status status) {
  if (group->size == 1) return status;
  const int first_failed = smallest(group, status == BD_OK ? group->size : group->rank);
  if (first_failed == group->size) return BD_OK;
  struct {
    bd_status status;
    char who[128], message[BD_MESSAGE_BYTES];
  } first = {.status = status};
  snprintf(first.who, sizeof first.who, "%s", bd_who_am_i());
  snprintf(first.message, sizeof first.message, "%s", bd_error());
  bd_broadcast(group, first_failed, &first, sizeof first);
  if (smallest(group, status == first.status && strcmp(first.message, bd_error()) == 0)) return status;
  return bd_fail(first.status, "%s: %s", first.who, first.message);
}

void bd_broadcast(const bd_group *group, int root, void *data, size_t bytes) {
  for (size_t done = 0; done < bytes && group->size > 1; done += BD_PIECE_BYTES) {
    MPI_Request request;
    MPI_Ibcast((char *)data + done, bd_min(bytes - done, BD_PIECE_BYTES), MPI_BYTE, root, bd_communicator(group),
               &request);
    bd_wait(&request);
  }
}

void bd_gather_all(const bd_group *group, const void *mine, void *all, size_t bytes) {
  if (group->size > 1 && bytes <= (size_t)BD_PIECE_BYTES / group->size) {
    MPI_Allgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, bd_communicator(group));
    return;
  }
  memcpy((char *)all + group->rank * bytes, mine, bytes);
  for (int rank = 0; rank < group->size; rank++) bd_broadcast(group, rank, (char *)all + rank * bytes, bytes);
}

uint64_t bd_sum(const bd_group *group, uint64_t mine) {
  if (group->size > 1) MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_UINT64_T, MPI_SUM, bd_communicator(group));
  return mine;
}

void bd_barrier(const bd_group *group) { smallest(group, 0); }

const char *bd_who_am_i(void) {
  static _Thread_local char who[128];
  char host[96] = "";
  gethostname(host, sizeof host - 1);
  snprintf(who, sizeof who, "rank %d on %s", bd_group_of(MPI_COMM_WORLD).rank, host);
  return who;
}
