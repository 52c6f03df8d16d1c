/* The model's collectives, on a device's memory and in order with its kernels: MPI on the CPU, NCCL on GPUs. */
#pragma once

#include "base/dtype.h"
#include "dist/group.h"

BD_BEGIN_C

/* Counts are in elements, and equal on all ranks. */
typedef struct bd_collectives bd_collectives;
struct bd_collectives {
  const char *name;
  /* Every rank gets the same sum. `to` may be `from`. */
  bd_status (*all_reduce)(bd_collectives *self, void *to, const void *from, size_t count, bd_dtype dtype);
  /* `to` receives `count` elements from each rank, in rank order. */
  bd_status (*all_gather)(bd_collectives *self, void *to, const void *from, size_t count, bd_dtype dtype);
  void (*close)(bd_collectives *self);
};

/* Collective. `group` outlives the result. */
bd_status bd_mpi_collectives(const bd_group *group, bd_collectives **out);

BD_END_C
