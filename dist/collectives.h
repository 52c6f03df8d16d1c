/* The model's collectives, on a device's memory and in order with its kernels: MPI on the CPU, NCCL on GPUs. */
#pragma once

#include "base/dtype.h"
#include "dist/group.h"

BD_BEGIN_C

/* While one lane's transfer is under way, the other lane computes. */
enum { BD_LANES = 2 };

typedef enum {
  BD_EXCHANGE,   /* Each rank's piece arrives as it was sent: an all-to-all, or a send to one peer. */
  BD_GATHER_ALL, /* The same, where each rank sends one piece to all: an all-gather. */
  BD_SUM_PIECES, /* `to` is the sum of the pieces that were sent to this rank: a reduce-scatter. */
  BD_SUM_ALL,    /* The same, and then every rank gets all the sums, in `from`'s layout: an all-reduce. */
} bd_transfer_kind;

/* Ranges are in elements, one for each rank of the group, and may be empty. `to` does not overlap `from`. */
typedef struct {
  bd_transfer_kind kind;
  bd_dtype dtype;
  const void *from;
  void *to;
  bd_range *sent;     /* of `from`; in a sum, they are the same on all ranks */
  bd_range *received; /* of `to`; not in a sum */
  bool overlaps;      /* Kernels are queued between its start and its finish. */
} bd_transfer;

static inline bool bd_is_sum(const bd_transfer *t) { return t->kind == BD_SUM_PIECES || t->kind == BD_SUM_ALL; }

typedef struct bd_collectives bd_collectives;
struct bd_collectives {
  const char *name;
  uint64_t bytes_sent; /* to other ranks, so far */
  bool interrupted;    /* A run has failed, so transfers that were started may wait for peers that have left. */
  /* Ranks start their transfers in the same order. A transfer and its buffers stay as they are until it is finished. */
  bd_status (*start)(bd_collectives *self, int lane, const bd_transfer *transfer);
  /* Work that is queued after this sees the result. */
  bd_status (*finish)(bd_collectives *self, int lane, const bd_transfer *transfer);
  void (*close)(bd_collectives *self);
};

/* What `rank` of `size` has to send to the others. */
static inline uint64_t bd_transfer_bytes(const bd_transfer *transfer, int rank, int size) {
  int64_t elements = transfer->kind == BD_SUM_ALL ? (size - 1) * transfer->sent[rank].count : 0;
  for (int peer = 0; peer < size; peer++) elements += peer == rank ? 0 : transfer->sent[peer].count;
  return elements * bd_dtype_size(transfer->dtype);
}

/* Collective. `group` has several ranks, outlives  the result, and carries no other messages between two of its ranks.
 */
bd_status bd_mpi_collectives(const bd_group *group, bd_collectives **out);

BD_END_C
