/* The kernel cases that are one call each, on operands of any shape. They need no graph, and every rank runs all of
 * each. `doctor` compares a back end's results with the reference's, in the same type. */
#pragma once

#include "base/arena.h"
#include "kernels/backend.h"

typedef struct {
  const char *name;
  bd_op op;
  float mean; /* of X */
  /* Shapes end at the first 0. A result that has none is shaped like X. */
  int64_t x[BD_MAX_DIMS], y[BD_MAX_DIMS], z[BD_MAX_DIMS], bias[BD_MAX_DIMS], gamma[BD_MAX_DIMS], beta[BD_MAX_DIMS];
  int64_t out[BD_MAX_DIMS];
  /* With a `population`, STANDARDIZE takes its statistics from a call of MOMENTS. */
  bd_attributes attributes;
  float masked_by;    /* If not 0, a mask, or else X, holds this in places, and in some rows throughout. */
  bool wide_result;   /* It is fp32 whatever the operands' type. */
  bool on_stand_ins;  /* see bd_backend */
  bool every_variant; /* each pattern of `reduced`, or each `order` */
} bd_call_case;

extern const bd_call_case bd_call_cases[];
extern const size_t bd_call_case_count;

int bd_call_variants(const bd_call_case *c);

/* Gives each result as one row of fp32 in `arena`, or with no rows if it is absent. */
bd_status bd_run_call_case(const bd_call_case *c, int variant, bd_backend *backend, bd_dtype dtype, bd_arena *arena,
                           bd_tensor results[BD_OUTPUTS]);
