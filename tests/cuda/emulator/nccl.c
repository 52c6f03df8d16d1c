/* NCCL between the processes of one machine, through memory that the unique id names. It cannot use MPI, because a
 * communicator starts on a second thread while the first is in MPI. */
#include <fcntl.h>
#include <nccl.h>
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
  atomic_long arrivals;
  struct {
    char host[64];
    int card;
    size_t count;
    bd_dtype dtype;
    float piece[PIECE];
  } ranks[MAX_RANKS];
} meeting;

struct ncclComm {
  meeting *all;
  int rank, size;
  long arrivals;
  bool cut_off;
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
  FILE *file = path && strcmp(level, "VERSION") != 0 ? fopen(path, "a") : NULL;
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
      if (comm->all->ranks[a].card == comm->all->ranks[b].card &&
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
  *self = (struct ncclComm){.all = all, .rank = rank, .size = nranks};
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
  return leave(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (emulated_fault("silent-peer")) hang();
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
  static float sums[PIECE], terms[PIECE];
  bd_convert(sums, BD_F32, to, dtype, count);
  bd_convert(terms, BD_F32, from, dtype, count);
  for (size_t i = 0; i < count; i++) sums[i] += terms[i];
  bd_convert(to, dtype, sums, BD_F32, count);
}

static ncclResult_t exchange(ncclComm_t comm, cudaStream_t stream, char *to, const char *from, size_t count,
                             bd_dtype dtype, bool gather) {
  const size_t size = bd_dtype_size(dtype);
  RULE(on_gpu(from, count * size) && on_gpu(to, count * size * (gather ? comm->size : 1)),
       "a collective's buffers lie within allocations");
  RULE(comm->all->ranks[comm->rank].card == current_card(), "a communicator is used on its own GPU");
  comm->cut_off = emulated_fault("silent-peer") || emulated_fault("lost-peer");
  if (comm->cut_off) {
    stall_stream(stream);
    return ncclSuccess;
  }

  begin_gpu_work(stream);
  comm->all->ranks[comm->rank].count = count;
  comm->all->ranks[comm->rank].dtype = dtype;
  for (size_t first = 0; first < count; first += PIECE) {
    const size_t piece = bd_min(count - first, PIECE);
    memcpy(comm->all->ranks[comm->rank].piece, from + first * size, piece * size);
    meet(comm);
    for (int rank = 0; rank < comm->size; rank++) {
      RULE(comm->all->ranks[rank].count == count && comm->all->ranks[rank].dtype == dtype,
           "all ranks give the same count and type");
      char *place = to + ((gather ? rank * count : 0) + first) * size;
      if (gather || rank == 0)
        memcpy(place, comm->all->ranks[rank].piece, piece * size);
      else
        add(place, comm->all->ranks[rank].piece, piece, dtype);
    }
    meet(comm);
  }
  end_gpu_work();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  RULE(op == ncclSum, "the emulator knows the reduction");
  return exchange(comm, stream, recvbuff, sendbuff, count, dtype_of(datatype), false);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return exchange(comm, stream, recvbuff, sendbuff, sendcount, dtype_of(datatype), true);
}
