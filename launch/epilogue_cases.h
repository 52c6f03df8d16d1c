/* The cases of a back end that has fused epilogues. Each is one call, which runs with every tiling. */
#pragma once

#include "base/arena.h"
#include "kernels/backend.h"

typedef struct {
  const char *name;
  bd_op op;
  bd_dtype input, output;
  float x_scale; /* of e4m3, if it is fixed */
  bd_attributes attributes;
  bool has_residual, defers_norm;
  float loudness; /* If not 0, some inputs are this many times larger, so that some rows saturate e4m3. */
} bd_epilogue_case;

extern const bd_epilogue_case bd_epilogue_cases[];
extern const size_t bd_epilogue_case_count;

/* Gives the largest error in a row, as a share of the row's largest value on the reference back end. Rounding to e4m3
 * does not count. The error is infinite unless just those rows that saturate have a NaN. */
bd_status bd_run_epilogue_case(const bd_epilogue_case *c, bd_backend *backend, bd_arena *arena, double *error);
