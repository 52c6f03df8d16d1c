#include <stdlib.h>

#include "dist/collectives.h"
#include "dist/mpi_group.h"

typedef struct {
  bd_collectives interface;
  const bd_group *group;
} mpi_collectives;

static const bd_group *group_of(bd_collectives *self) { return ((mpi_collectives *)self)->group; }

static bd_status all_reduce(bd_collectives *self, void *to, const void *from, size_t count, bd_dtype dtype) {
  if (dtype != BD_F32) return bd_fail(BD_ERR_USAGE, "MPI cannot sum %s values", bd_dtype_name(dtype));
  const size_t piece = BD_PIECE_BYTES / sizeof(float);
  for (size_t done = 0; done < count; done += piece)
    MPI_Allreduce(to == from ? MPI_IN_PLACE : (const float *)from + done, (float *)to + done,
                  bd_min(count - done, piece), MPI_FLOAT, MPI_SUM, bd_communicator(group_of(self)));
  return BD_OK;
}

static bd_status all_gather(bd_collectives *self, void *to, const void *from, size_t count, bd_dtype dtype) {
  bd_gather_all(group_of(self), from, to, count * bd_dtype_size(dtype));
  return BD_OK;
}

static void close_collectives(bd_collectives *self) { free(self); }

bd_status bd_mpi_collectives(const bd_group *group, bd_collectives **out) {
  mpi_collectives *self = malloc(sizeof *self);
  const bd_status status = bd_agree(group, self ? BD_OK : bd_fail(BD_ERR_MEMORY, "out of memory"));
  if (!self || status != BD_OK) {
    free(self);
    return status;
  }
  *self = (mpi_collectives){{"MPI", all_reduce, all_gather, close_collectives}, group};
  *out = &self->interface;
  return BD_OK;
}
