/* NCCL between the processes of one machine, through memory that the unique id names. It cannot use MPI, because a
 * communicator starts on a second thread while the first is in MPI. */
#include <fcntl.h>
#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/dtype.h"
#include "tests/cuda/emulator/emulator.h"

enum { MAX_RANKS = 16, PIECE = 1 << 14 };

typedef struct {
  atomic_bool full;
  size_t count; /* of the whole message */
  bd_dtype dtype;
  int graph;
  double piece[PIECE];
} mailbox;

typedef struct {
  atomic_long arrivals;
  struct {
    char host[64];
    int card;
  } ranks[MAX_RANKS];
  mailbox boxes[MAX_RANKS][MAX_RANKS]; /* from, to */
} meeting;

struct ncclComm {
  meeting *all;
  int rank, size;
  long arrivals;
  bool cut_off;
  graph_count graphs;
  pthread_t starter;
  bool connected[MAX_RANKS]; /* for sends and receives */
  long collectives;          /* that were queued after set-up */
};

static const char *last_error = "";

static ncclResult_t fail(ncclResult_t result, const char *message) {
  last_error = message;
  return result;
}

static void hang(void) {
  for (;;) pause();
}

static void meet(ncclComm_t comm) {
  comm->arrivals += comm->size;
  comm->all->arrivals++;
  while (comm->all->arrivals < comm->arrivals) usleep(50);
}

/* As in NCCL, the level VERSION ignores NCCL_DEBUG_FILE. */
static void log_version(void) {
  const char *level = getenv("NCCL_DEBUG"), *path = getenv("NCCL_DEBUG_FILE");
  if (!level) return;
  FILE *file = path && strcmp(level, "VERSION") != 0 ? fopen(path, "w") : NULL;
  fputs("NCCL version: emulated\n", file ? file : stdout);
  if (file) fclose(file);
}

const char *ncclGetErrorString(ncclResult_t result) { return result ? "an emulated error" : "no error"; }

const char *ncclGetLastError(ncclComm_t comm) {
  (void)comm;
  return last_error;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  const int descriptor = memfd_create("emulated-nccl", MFD_CLOEXEC);
  RULE(descriptor >= 0 && ftruncate(descriptor, sizeof(meeting)) == 0, "the host has memory to share");
  snprintf(uniqueId->internal, sizeof uniqueId->internal, "/proc/%d/fd/%d", getpid(), descriptor);
  return ncclSuccess;
}

static ncclResult_t leave(ncclComm_t comm) {
  munmap(comm->all, sizeof *comm->all);
  free(comm);
  return ncclSuccess;
}

static bool has_duplicate_gpu(const struct ncclComm *comm) {
  for (int a = 0; a < comm->size; a++)
    for (int b = 0; b < a; b++)
      if (bus_of(comm->all->ranks[a].card) == bus_of(comm->all->ranks[b].card) &&
          strcmp(comm->all->ranks[a].host, comm->all->ranks[b].host) == 0)
        return true;
  return false;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  log_version();
  if (rank == 1 && emulated_fault("absent-peer")) hang();
  if (rank == 1 && emulated_fault("small-shm"))
    return fail(ncclSystemError, "Error while creating shared memory segment /dev/shm/nccl-0 (size 9637888)");

  const int descriptor = open(commId.internal, O_RDWR);
  meeting *all = mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  ncclComm_t self = malloc(sizeof *self);
  RULE(self && all != MAP_FAILED && nranks <= MAX_RANKS, "every rank is given the unique id");
  close(descriptor);
  *self = (struct ncclComm){.all = all, .rank = rank, .size = nranks, .starter = pthread_self()};
  const char *host = getenv("NCCL_HOSTID");
  snprintf(all->ranks[rank].host, sizeof all->ranks[rank].host, "%s", host ? host : "");
  all->ranks[rank].card = current_card();
  meet(self);
  if (has_duplicate_gpu(self)) {
    leave(self);
    return fail(ncclInvalidUsage, "Duplicate GPU detected");
  }
  *comm = self;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  RULE(!comm->cut_off, "a communicator with unfinished work is aborted, not destroyed");
  RULE(!comm->graphs.alive, "graphs go before their communicator, which would wait for them");
  return leave(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (emulated_fault("silent-peer") || comm->graphs.alive) hang();
  return leave(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  const bool noticed = comm->cut_off && emulated_fault("lost-peer");
  *asyncError = noticed ? fail(ncclRemoteError, "Connection closed by remote peer") : ncclSuccess;
  return ncclSuccess;
}

static bd_dtype dtype_of(ncclDataType_t type) {
  switch (type) {
    case ncclFloat32: return BD_F32;
    case ncclFloat16: return BD_F16;
    case ncclBfloat16: return BD_BF16;
    case ncclFloat64: return BD_F64;
    case ncclInt32: return BD_I32;
    default: broken_rule("the emulator knows the type");
  }
}

/* Like a ring, it rounds after each addition. */
static void add(void *to, const void *from, size_t count, bd_dtype dtype) {
  if (dtype == BD_I32) {
    for (size_t i = 0; i < count; i++) ((int32_t *)to)[i] += ((const int32_t *)from)[i];
    return;
  }
  if (dtype == BD_F64) {
    for (size_t i = 0; i < count; i++) ((double *)to)[i] += ((const double *)from)[i];
    return;
  }
  static float sums[PIECE], terms[PIECE];
  bd_convert(sums, BD_F32, to, dtype, count);
  bd_convert(terms, BD_F32, from, dtype, count);
  for (size_t i = 0; i < count; i++) sums[i] += terms[i];
  bd_convert(to, dtype, sums, BD_F32, count);
}

/* Every call becomes messages between pairs of ranks, which move once the outermost group ends. */
typedef struct {
  enum { SEND, RECEIVE, ADD } kind; /* ADD follows the message before it, to the same place */
  int peer;
  char *data;
  size_t count, done;
  bd_dtype dtype;
} message;

typedef struct {
  int depth, count, graph;
  bool connects;
  ncclComm_t comm;
  cudaStream_t stream;
  message messages[4 * MAX_RANKS];
} call_group;

static call_group group;

static void note(ncclComm_t comm, cudaStream_t stream, message m) {
  RULE(on_gpu(m.data, m.count * bd_dtype_size(m.dtype)), "a collective's buffers lie within allocations");
  RULE(comm->all->ranks[comm->rank].card == current_card(), "a communicator is used on its own GPU");
  RULE(group.count < (int)BD_COUNT(group.messages), "the emulator has room for a group");
  group.comm = comm;
  group.stream = stream;
  group.messages[group.count++] = m;
}

static bool move_piece(const call_group *g, message *m) {
  const size_t piece = bd_min(m->count - m->done, PIECE), size = bd_dtype_size(m->dtype);
  const int rank = g->comm->rank;
  mailbox *box = m->kind == SEND ? &g->comm->all->boxes[rank][m->peer] : &g->comm->all->boxes[m->peer][rank];
  if (!piece || box->full == (m->kind == SEND) || (m->kind == ADD && m[-1].done <= m->done)) return false;
  char *place = m->data + m->done * size;
  if (m->kind == SEND) box->count = m->count, box->dtype = m->dtype, box->graph = g->graph;
  RULE(box->count == m->count && box->dtype == m->dtype, "all ranks give the same count and type");
  RULE(box->graph == g->graph, "all ranks launch the graphs of one capture, or none does");
  if (m->kind == SEND) memcpy(box->piece, place, piece * size);
  if (m->kind == RECEIVE) memcpy(place, box->piece, piece * size);
  if (m->kind == ADD) add(place, box->piece, piece, m->dtype);
  m->done += piece;
  box->full = m->kind == SEND;
  return true;
}

static bool move_messages(const void *arguments) {
  call_group g = *(const call_group *)arguments;
  g.comm->cut_off = g.comm->collectives && (emulated_fault("silent-peer") || emulated_fault("lost-peer"));
  for (bool unfinished = !g.comm->cut_off; unfinished;) {
    bool moved = unfinished = false;
    for (message *m = g.messages; m < g.messages + g.count; m++) {
      moved |= move_piece(&g, m);
      unfinished |= m->done < m->count;
    }
    if (unfinished && !moved) usleep(50);
  }
  return !g.comm->cut_off;
}

ncclResult_t ncclGroupStart(void) {
  group.depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  if (--group.depth || !group.count) return ncclSuccess;
  if (group.connects && group.comm->rank == 1 && emulated_fault("absent-link")) hang();
  if (!group.connects && group.comm->collectives++ == 0 && emulated_fault("long-queue")) seem_busy(5.5);
  group.graph = capture_holds(&group.comm->graphs);
  if (!group.graph || !goes_wrong(group.stream, "captured-collective"))
    queue_work(group.stream, move_messages, &group, sizeof group);
  group.count = 0;
  group.connects = false;
  return ncclSuccess;
}

/* As in NCCL, the first send or receive connects two ranks, and waits for that. */
static void connect_to(ncclComm_t comm, int peer) {
  if (peer == comm->rank || comm->connected[peer]) return;
  RULE(pthread_equal(comm->starter, pthread_self()), "peers connect on the thread of set-up, which has a deadline");
  comm->connected[peer] = group.connects = true;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  ncclGroupStart();
  connect_to(comm, peer);
  note(comm, stream, (message){SEND, peer, (char *)sendbuff, count, 0, dtype_of(datatype)});
  return ncclGroupEnd();
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  ncclGroupStart();
  connect_to(comm, peer);
  note(comm, stream, (message){RECEIVE, peer, recvbuff, count, 0, dtype_of(datatype)});
  return ncclGroupEnd();
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  RULE(op == ncclSum, "the emulator knows the reduction");
  ncclGroupStart();
  ncclSend(sendbuff, count, datatype, root, comm, stream);
  for (int peer = 0; comm->rank == root && peer < comm->size; peer++)
    note(comm, stream, (message){peer ? ADD : RECEIVE, peer, recvbuff, count, 0, dtype_of(datatype)});
  return ncclGroupEnd();
}

static ncclResult_t reduce_to_each(const char *from, size_t step, void *to, size_t count, ncclDataType_t datatype,
                                   ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  ncclGroupStart();
  for (int root = 0; root < comm->size; root++)
    ncclReduce(from + root * step * bd_dtype_size(dtype_of(datatype)), to, count, datatype, op, root, comm, stream);
  return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return reduce_to_each(sendbuff, 0, recvbuff, count, datatype, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return reduce_to_each(sendbuff, recvcount, recvbuff, recvcount, datatype, op, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  ncclGroupStart();
  for (int peer = 0; peer < comm->size; peer++) {
    ncclSend(sendbuff, sendcount, datatype, peer, comm, stream);
    ncclRecv((char *)recvbuff + peer * sendcount * bd_dtype_size(dtype_of(datatype)), sendcount, datatype, peer, comm,
             stream);
  }
  return ncclGroupEnd();
}
