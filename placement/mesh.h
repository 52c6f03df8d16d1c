/* Ranks form a grid, and a value has one placement along each of its axes. */
#pragma once

#include "base/common.h"

typedef enum { BD_DATA_AXIS, BD_TENSOR_AXIS, BD_AXES } bd_axis;

typedef struct {
  int size[BD_AXES];
  int index[BD_AXES]; /* this rank's place */
} bd_mesh;

/* Neighbouring ranks share a replica, since launchers put neighbours on one host. `tp` divides `ranks`. */
static inline bd_mesh bd_mesh_of(int ranks, int rank, int tp) {
  return (bd_mesh){{ranks / tp, tp}, {rank / tp, rank % tp}};
}

typedef enum {
  BD_B,  /* every rank has all of it */
  BD_P,  /* every rank has a summand */
  BD_S0, /* split along dimension 0 */
  BD_S1,
} bd_sbp;

/* Negative unless split. */
static inline int bd_split_dim(bd_sbp sbp) { return (int)sbp - BD_S0; }

static inline const char *bd_sbp_name(bd_sbp sbp) { return (const char *const[]){"B", "P", "S0", "S1"}[sbp]; }
