/* Every piece goes straight to the rank that needs it, which is the fewest bytes and lets the lanes overlap. Sums are
 * taken here, in rank order and in fp32 or better: MPI has no 16-bit types, and its order may change between runs. */
#include <stdlib.h>
#include <string.h>

#include "dist/collectives.h"
#include "dist/mpi_group.h"

enum { SUM_BLOCK = 1 << 16 };

/* A longer message waits for a handshake, which no rank answers while it computes. Over TCP, Open MPI hands one of this
 * size to the kernel at once. */
enum { EAGER_BYTES = 60 << 10 };

typedef struct {
  bd_collectives interface;
  const bd_group *group;
  struct {
    bd_buffer requests, summands;
  } lanes[BD_LANES];
  const void *terms[]; /* one for each rank */
} mpi_collectives;

static char *at(const void *data, bd_range range, bd_dtype dtype) {
  return (char *)data + range.begin * bd_dtype_size(dtype);
}

static void post(mpi_collectives *self, int lane, const bd_transfer *t, int peer, bool sends, char *data,
                 size_t bytes) {
  bd_buffer *requests = &self->lanes[lane].requests;
  if (sends) self->interface.bytes_sent += bytes;
  const size_t piece = t->overlaps ? EAGER_BYTES : BD_PIECE_BYTES;
  for (size_t done = 0; done < bytes; done += piece) {
    MPI_Request *request = bd_buffer_reserve(requests, sizeof(MPI_Request));
    if (!request) return;
    requests->size += sizeof(MPI_Request);
    const int count = bd_min(bytes - done, piece);
    if (sends) MPI_Isend(data + done, count, MPI_BYTE, peer, lane, bd_communicator(self->group), request);
    if (!sends) MPI_Irecv(data + done, count, MPI_BYTE, peer, lane, bd_communicator(self->group), request);
  }
}

static bd_status wait_for_posts(mpi_collectives *self, int lane) {
  bd_buffer *requests = &self->lanes[lane].requests;
  BD_CHECK(bd_buffer_status(requests));
  MPI_Waitall(requests->size / sizeof(MPI_Request), (MPI_Request *)requests->data, MPI_STATUSES_IGNORE);
  requests->size = 0;
  return BD_OK;
}

static bd_status start(bd_collectives *collectives, int lane, const bd_transfer *t) {
  mpi_collectives *self = (mpi_collectives *)collectives;
  const int rank = self->group->rank, size = self->group->size;
  const size_t element = bd_dtype_size(t->dtype), own_bytes = t->sent[rank].count * element;
  char *summands = !bd_is_sum(t) ? NULL : bd_buffer_reserve(&self->lanes[lane].summands, size * own_bytes);
  BD_CHECK(bd_buffer_status(&self->lanes[lane].summands));
  for (int distance = 1; distance < size; distance++) {
    const int from = (rank + size - distance) % size, to = (rank + distance) % size;
    post(self, lane, t, to, true, at(t->from, t->sent[to], t->dtype), t->sent[to].count * element);
    if (!bd_is_sum(t))
      post(self, lane, t, from, false, at(t->to, t->received[from], t->dtype), t->received[from].count * element);
    else
      post(self, lane, t, from, false, summands + from * own_bytes, own_bytes);
  }
  if (!bd_is_sum(t) && own_bytes)
    memcpy(at(t->to, t->received[rank], t->dtype), at(t->from, t->sent[rank], t->dtype), own_bytes);
  return bd_buffer_status(&self->lanes[lane].requests);
}

static void sum_pieces(mpi_collectives *self, int lane, const bd_transfer *t, char *out) {
  const int size = self->group->size;
  const bd_range own = t->sent[self->group->rank];
  for (int rank = 0; rank < size; rank++)
    self->terms[rank] = self->lanes[lane].summands.data + rank * own.count * bd_dtype_size(t->dtype);
  self->terms[self->group->rank] = at(t->from, own, t->dtype);
#pragma omp parallel for if (own.count > 2 * SUM_BLOCK)
  for (int64_t first = 0; first < own.count; first += SUM_BLOCK)
    bd_add_arrays(out, self->terms, size, t->dtype, (bd_range){first, bd_min(own.count - first, SUM_BLOCK)});
}

static bd_status finish(bd_collectives *collectives, int lane, const bd_transfer *t) {
  mpi_collectives *self = (mpi_collectives *)collectives;
  BD_CHECK(wait_for_posts(self, lane));
  if (!bd_is_sum(t)) return BD_OK;
  const bd_range own = t->sent[self->group->rank];
  char *sums = t->kind == BD_SUM_ALL ? at(t->to, own, t->dtype) : t->to;
  sum_pieces(self, lane, t, sums);
  for (int peer = 0; t->kind == BD_SUM_ALL && peer < self->group->size; peer++) {
    if (peer == self->group->rank) continue;
    post(self, lane, t, peer, true, sums, own.count * bd_dtype_size(t->dtype));
    post(self, lane, t, peer, false, at(t->to, t->sent[peer], t->dtype), t->sent[peer].count * bd_dtype_size(t->dtype));
  }
  return wait_for_posts(self, lane);
}

static void close_collectives(bd_collectives *collectives) {
  mpi_collectives *self = (mpi_collectives *)collectives;
  for (int lane = 0; lane < BD_LANES; lane++) {
    bd_buffer_free(&self->lanes[lane].requests);
    bd_buffer_free(&self->lanes[lane].summands);
  }
  free(self);
}

bd_status bd_mpi_collectives(const bd_group *group, bd_collectives **out) {
  mpi_collectives *self = calloc(1, sizeof *self + group->size * sizeof *self->terms);
  const bd_status status = bd_agree(group, self ? BD_OK : bd_fail(BD_ERR_MEMORY, "out of memory"));
  if (!self || status != BD_OK) {
    free(self);
    return status;
  }
  self->interface = (bd_collectives){.name = "MPI", .start = start, .finish = finish, .close = close_collectives};
  self->group = group;
  *out = &self->interface;
  return BD_OK;
}
