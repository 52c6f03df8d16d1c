/* Starting and ending a communicator can block for as long as a peer stays away. Those calls run on a thread of their
 * own, which the caller leaves behind at the deadline. */
#include "dist/nccl.h"

#include <nccl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

static const double CLOSE_SECONDS = 5, ROUND_SECONDS = 0.02, SPIN_SECONDS = 0.005;

static const ncclDataType_t nccl_types[] = {[BD_F32] = ncclFloat32, [BD_F16] = ncclFloat16, [BD_BF16] = ncclBfloat16,
                                            [BD_I32] = ncclInt32,   [BD_F64] = ncclFloat64, [BD_E4M3] = ncclUint8};

typedef struct bd_nccl {
  bd_collectives collectives;
  bd_gpu_stream *stream;
  struct bd_nccl *next;
  double timeout;

  pthread_t thread;
  bool busy; /* While the thread runs, the rest is its own. */
  int gpu, rank, size;
  ncclUniqueId id;
  ncclComm_t comm;
  cudaStream_t greeting_stream;
  int32_t *greetings; /* on the GPU, one for each rank, during set-up */
  ncclResult_t result;
} bd_nccl;

static bd_status nccl_status(ncclResult_t result, const char *action) {
  if (result == ncclSuccess) return BD_OK;
  const char *detail = ncclGetLastError(NULL);
  return bd_fail(BD_ERR_DEVICE, "NCCL could not %s: %s%s%.*s", action, ncclGetErrorString(result), *detail ? ": " : "",
                 (int)strcspn(detail, "\n"), detail);
}

/* Two ranks connect at their first send, whatever NCCL_RUNTIME_CONNECT says, and that call waits with no deadline. */
static ncclResult_t greet_peers(const bd_nccl *self) {
  int32_t *own = self->greetings + self->rank;
  ncclResult_t result = ncclGroupStart();
  for (int peer = 0; peer < self->size && result == ncclSuccess; peer++) {
    if (peer == self->rank) continue;
    result = ncclSend(own, 1, ncclInt32, peer, self->comm, self->greeting_stream);
    if (result == ncclSuccess)
      result = ncclRecv(self->greetings + peer, 1, ncclInt32, peer, self->comm, self->greeting_stream);
  }
  const ncclResult_t ended = ncclGroupEnd();
  return result == ncclSuccess ? ended : result;
}

static void *start_comm(void *argument) {
  bd_nccl *self = argument;
  ncclComm_t comm = NULL;
  self->result = cudaSetDevice(self->gpu) == cudaSuccess ? ncclCommInitRank(&comm, self->size, self->id, self->rank)
                                                         : ncclUnhandledCudaError;
  if (self->result != ncclSuccess) return NULL;
  self->comm = comm;
  self->result = greet_peers(self);
  return NULL;
}

static void *end_comm(bd_nccl *self, ncclResult_t (*end)(ncclComm_t)) {
  cudaSetDevice(self->gpu);
  end(self->comm);
  self->comm = NULL;
  return NULL;
}

static void *destroy_comm(void *self) { return end_comm(self, ncclCommDestroy); }
static void *abort_comm(void *self) { return end_comm(self, ncclCommAbort); }

static bd_status spawn(bd_nccl *self, void *(*work)(void *)) {
  const int error = pthread_create(&self->thread, NULL, work, self);
  self->busy = !error;
  return error ? bd_fail(BD_ERR_DEVICE, "cannot start a thread for NCCL: %s", strerror(error)) : BD_OK;
}

static bool finishes_within(bd_nccl *self, double seconds) {
  for (const double deadline = bd_now() + seconds; self->busy && bd_now() < deadline; usleep(1000))
    self->busy = pthread_tryjoin_np(self->thread, NULL) != 0;
  return !self->busy;
}

/* Aborting also makes NCCL's kernels return, which frees the GPU. */
static void abandon(bd_gpu_stream *stream) {
  if (stream->abandoned) return;
  stream->abandoned = true;
  for (bd_nccl *each = stream->communicators; each; each = each->next)
    if (!each->busy && each->comm && spawn(each, abort_comm) == BD_OK) finishes_within(each, CLOSE_SECONDS);
}

static bd_status enter(const bd_gpu_stream *stream) {
  return stream->abandoned ? bd_fail(BD_ERR_DEVICE, "the GPU is out of use since NCCL failed") : bd_use_gpu(stream);
}

static ncclResult_t state_of_peers(const bd_gpu_stream *stream) {
  for (const bd_nccl *each = stream->communicators; each; each = each->next) {
    ncclResult_t state;
    const ncclResult_t asked = ncclCommGetAsyncError(each->comm, &state);
    if (asked != ncclSuccess) return asked;
    if (state != ncclSuccess) return state;
  }
  return ncclSuccess;
}

/* After a failed run, the side stream may have work that the other does not wait for. */
static cudaError_t query(const bd_gpu_stream *stream) {
  const cudaError_t state = cudaStreamQuery(stream->handle);
  return state == cudaSuccess && stream->side.handle ? cudaStreamQuery(stream->side.handle) : state;
}

static bd_status poll_stream(const bd_gpu_stream *stream, cudaEvent_t event) {
  for (const double start = bd_now();;) {
    const cudaError_t state = event ? cudaEventQuery(event) : query(stream);
    BD_CHECK(nccl_status(state_of_peers(stream), "finish a collective"));
    if (state != cudaErrorNotReady) return bd_cuda_status(state, "finish its work");
    const double waited = bd_now() - start, timeout = stream->communicators->timeout;
    if (waited > timeout)
      return bd_fail(BD_ERR_DEVICE, "the GPU waited %g s for the other ranks (BERT_DIST_NCCL_TIMEOUT)", timeout);
    waited < SPIN_SECONDS ? sched_yield() : usleep(50);
  }
}

bd_status bd_event_wait(bd_gpu_stream *stream, cudaEvent_t event) {
  BD_CHECK(enter(stream));
  if (!stream->communicators)
    return bd_cuda_status(event ? cudaEventSynchronize(event) : cudaStreamSynchronize(stream->handle),
                          "finish its work");
  const bd_status status = poll_stream(stream, event);
  if (status != BD_OK) abandon(stream);
  return status;
}

bd_status bd_stream_wait(bd_gpu_stream *stream) { return bd_event_wait(stream, NULL); }

static double seconds_to_settle(const bd_gpu_stream *stream) {
  for (const bd_nccl *each = stream->communicators; each; each = each->next)
    if (each->collectives.interrupted) return CLOSE_SECONDS;
  return stream->communicators->timeout;
}

bool bd_stream_settles(bd_gpu_stream *stream) {
  if (stream->abandoned || cudaSetDevice(stream->gpu) != cudaSuccess) return false;
  if (!stream->communicators) return true;
  const double deadline = bd_now() + seconds_to_settle(stream);
  cudaError_t state = query(stream);
  while (state == cudaErrorNotReady && state_of_peers(stream) == ncclSuccess && bd_now() < deadline) {
    usleep(50);
    state = query(stream);
  }
  if (state != cudaSuccess) abandon(stream);
  return state == cudaSuccess;
}

static bool are_even(const bd_range *ranges, int count) {
  for (int i = 0; i < count; i++)
    if (ranges[i].count != ranges[0].count || ranges[i].begin != i * ranges[0].count) return false;
  return true;
}

/* NCCL has no collectives on uneven pieces, but merges the calls within a group into one launch. */
static ncclResult_t queue_pieces(const bd_nccl *self, const bd_transfer *t, cudaStream_t stream) {
  const size_t element = bd_dtype_size(t->dtype);
  const ncclDataType_t type = nccl_types[t->dtype];
  ncclResult_t result = ncclGroupStart();
  for (int peer = 0; peer < self->size && result == ncclSuccess; peer++) {
    const void *piece = (const char *)t->from + t->sent[peer].begin * element;
    const size_t count = t->sent[peer].count;
    if (count && t->kind == BD_SUM_PIECES)
      result = ncclReduce(piece, t->to, count, type, ncclSum, peer, self->comm, stream);
    if (t->kind == BD_SUM_PIECES) continue;
    if (count) result = ncclSend(piece, count, type, peer, self->comm, stream);
    const bd_range room = t->received[peer];
    if (room.count && result == ncclSuccess)
      result = ncclRecv((char *)t->to + room.begin * element, room.count, type, peer, self->comm, stream);
  }
  const ncclResult_t ended = ncclGroupEnd();
  return result == ncclSuccess ? ended : result;
}

static ncclResult_t queue(const bd_nccl *self, const bd_transfer *t, cudaStream_t stream) {
  const ncclDataType_t type = nccl_types[t->dtype];
  const bd_range last = t->sent[self->size - 1];
  if (t->kind == BD_SUM_ALL)
    return ncclAllReduce(t->from, t->to, last.begin + last.count, type, ncclSum, self->comm, stream);
  if (t->kind == BD_SUM_PIECES && are_even(t->sent, self->size))
    return ncclReduceScatter(t->from, t->to, last.count, type, ncclSum, self->comm, stream);
  if (t->kind == BD_GATHER_ALL && are_even(t->received, self->size))
    return ncclAllGather(t->from, t->to, last.count, type, self->comm, stream);
  return queue_pieces(self, t, stream);
}

static bd_status start(bd_collectives *collectives, int lane, const bd_transfer *transfer) {
  const bd_nccl *self = (bd_nccl *)collectives;
  bd_gpu_stream *stream = self->stream;
  BD_CHECK(enter(stream));
  collectives->bytes_sent += bd_transfer_bytes(transfer, self->rank, self->size);
  if (!transfer->overlaps) return nccl_status(queue(self, transfer, stream->handle), "queue a collective");
  BD_CHECK(bd_stream_fork(stream));
  BD_CHECK(nccl_status(queue(self, transfer, stream->side.handle), "queue a collective"));
  return bd_cuda_status(cudaEventRecord(stream->side.finished[lane], stream->side.handle), "mark a collective's end");
}

static bd_status finish(bd_collectives *collectives, int lane, const bd_transfer *transfer) {
  const bd_gpu_stream *stream = ((bd_nccl *)collectives)->stream;
  if (!transfer->overlaps) return BD_OK;
  BD_CHECK(enter(stream));
  return bd_cuda_status(cudaStreamWaitEvent(stream->handle, stream->side.finished[lane], 0), "wait for a collective");
}

static void close_collectives(bd_collectives *collectives) {
  bd_nccl *self = (bd_nccl *)collectives;
  bd_gpu_stream *stream = self->stream;
  if (!bd_stream_settles(stream) || spawn(self, destroy_comm) != BD_OK || !finishes_within(self, CLOSE_SECONDS))
    abandon(stream);

  bd_nccl **link = &stream->communicators;
  while (*link && *link != self) link = &(*link)->next;
  *link = self->next;
  if (self->busy)
    pthread_detach(self->thread); /* It keeps `self`. */
  else
    free(self);
}

/* Collective. Ranks compare notes in short rounds, so that one rank's failure ends the wait of all. */
static bd_status await_start(bd_nccl *self, const bd_gpu_layout *layout, const bd_group *group, bool *started) {
  for (const double start = bd_now();;) {
    const bool finished = finishes_within(self, ROUND_SECONDS);
    bd_status status = finished ? nccl_status(self->result, "connect the ranks") : BD_OK;
    if (!finished && bd_now() - start > self->timeout)
      status = bd_fail(BD_ERR_DEVICE, "NCCL did not connect the ranks in %g s (BERT_DIST_NCCL_TIMEOUT)", self->timeout);
    if (status != BD_OK) status = bd_fail(status, "%s%s", bd_error(), bd_nccl_advice(layout, bd_error()));
    BD_CHECK(bd_agree(group, status));
    bd_gather_all(group, &finished, started, sizeof finished);
    if (!memchr(started, false, group->size)) return BD_OK;
  }
}

static bd_status prepare_start(bd_nccl *self, const bd_gpu_layout *layout) {
  BD_CHECK(enter(self->stream));
  BD_CHECK(bd_nccl_timeout(&self->timeout));
  BD_CHECK(bd_nccl_configure(layout));
  const size_t bytes = self->size * sizeof *self->greetings;
  BD_CHECK(bd_cuda_status(cudaMalloc((void **)&self->greetings, bytes), "allocate memory"));
  return self->rank == 0 ? nccl_status(ncclGetUniqueId(&self->id), "start") : BD_OK;
}

bd_status bd_nccl_connect(bd_gpu_stream *stream, const bd_gpu_layout *layout, const bd_group *group,
                          bd_collectives **out) {
  *out = NULL;
  bd_nccl *self = malloc(sizeof *self);
  bool *started = malloc(group->size * sizeof *started);
  if (!self || !started) {
    free(self);
    free(started);
    return bd_agree(group, bd_fail(BD_ERR_MEMORY, "out of memory while starting NCCL"));
  }
  *self = (bd_nccl){.collectives = {.name = "NCCL", .start = start, .finish = finish, .close = close_collectives},
                    .stream = stream,
                    .next = stream->communicators,
                    .gpu = stream->gpu,
                    .greeting_stream = stream->handle,
                    .rank = group->rank,
                    .size = group->size};
  stream->communicators = self;

  bd_status status;
  BD_TRY(bd_agree(group, prepare_start(self, layout)));
  bd_broadcast(group, 0, &self->id, sizeof self->id);
  BD_TRY(bd_agree(group, spawn(self, start_comm)));
  BD_TRY(await_start(self, layout, group, started));
  BD_TRY(bd_agree(group, bd_stream_wait(stream)));
  cudaFree(self->greetings);
  *out = &self->collectives;
done:
  free(started);
  if (status != BD_OK) {
    abandon(stream);
    close_collectives(&self->collectives);
  }
  return status;
}
