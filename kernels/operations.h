/* What one step of a graph hands to its kernel.
 *
 * Operands sit in slots named by role. A plain operation fills the slots that its formula names; fusion moves a
 * neighbour's operands into further slots of the same call, so one kernel can serve the plain and the fused form. */
#pragma once

#include "base/tensor.h"

typedef enum {
#define BD_OPERATION(op, ...) op,
#include "kernels/operation_list.h"
#undef BD_OPERATION
  BD_OP_COUNT
} bd_op;

/* BIAS, GAMMA and BETA are fp32 vectors. OFFSETS is int32 [sequences + 1], and no sequence is empty. */
typedef enum {
  BD_X,
  BD_X_ROWS,
  BD_Y,
  BD_Y_ROWS,
  BD_Z,
  BD_Z_ROWS,
  BD_WEIGHT,
  BD_BIAS,
  BD_GAMMA,
  BD_BETA,
  BD_OFFSETS,
  BD_MOMENTS,
  BD_SLOTS,
  /* Operands of one operation each, in a slot for which it has no other use. */
  BD_RESIDUAL = BD_Y,
  BD_SCORE_MASK = BD_Y,
  BD_WHOLE_MOMENTS = BD_Y,
  BD_ANGLES = BD_Y,
  BD_POSITIONS = BD_X_ROWS
} bd_slot;

enum { BD_TERMS = 3, BD_ROW_WISE_OUTPUTS = 2, BD_OUTPUTS = 3 };

/* A back end that has `defers_norm` has GEMMs with fused epilogues, which share the work of the passes around them.
 * - A `gated` LINEAR gives the GATE of its product.
 * - A LINEAR with a RESIDUAL gives product + BIAS + RESIDUAL. If present, out[1] receives the moments of each row
 *   of that sum, and in fp8 out[2] then receives the sum in e4m3.
 * - If it also has MOMENTS, which are RESIDUAL's, then RESIDUAL first becomes (RESIDUAL - mean) / deviation * GAMMA.
 * - A LINEAR with MOMENTS and no RESIDUAL divides each row of X by its deviation.
 * - A value in e4m3 may have a fixed scale. Then ATTENTION may write it too.
 * Moments are fp32 [parts, rows, 2]: sums and sums of squares, with room for a part for every BD_MOMENT_COLUMNS of a
 * row. A back end fills as many of the first parts as suits it. */
enum { BD_MOMENT_COLUMNS = 128, BD_GEMM_TILINGS = 4 };

/* The terms of a row-wise sum. Each has a slot for the numbers of its rows. */
static const bd_slot bd_terms[BD_TERMS] = {BD_X, BD_Y, BD_Z};
static const bd_slot bd_term_rows[BD_TERMS] = {BD_X_ROWS, BD_Y_ROWS, BD_Z_ROWS};

/* CLS is a sequence's first counted token. The weighted mean weighs a token by its position, counted from 1. */
typedef enum {
  BD_POOL_CLS,
  BD_POOL_MAX,
  BD_POOL_MEAN,
  BD_POOL_MEAN_SQRT_LEN,
  BD_POOL_WEIGHTED_MEAN,
  BD_POOL_LAST_TOKEN,
  BD_POOLING_MODES
} bd_pooling;

/* A row of candidates: the largest logit, the sum of exp(logit - largest), the best k logits from the top, and their
 * tokens as floats. Equal logits rank by token. A share with fewer than k tokens fills up with -infinity. */
enum { BD_CANDIDATES_MAX, BD_CANDIDATES_SUM, BD_CANDIDATES_BEST };
enum { BD_MAX_TOP_K = 1024 };
static inline int64_t bd_candidates_width(int k) { return BD_CANDIDATES_BEST + 2 * (int64_t)k; }

typedef struct {
  bd_activation activation;
  bd_precision precision;
  float epsilon; /* of the norm */
  bool rms;      /* the norm divides by the root mean square, and subtracts no mean */
  bool keeps_sum;
  bool gated;
  unsigned reduced; /* a bit for each dimension */
  int64_t population;
  bool interleaved;
  int head_size;
  int group;                   /* query heads for each key head */
  int reach_back, reach_ahead; /* how far from its query a key may lie; `longest` or more means no limit */
  float score_scale;
  int longest; /* no sequence has more tokens */
  bd_pooling pooling[BD_POOLING_MODES];
  int pooling_count;
  int skipped_tokens; /* pooling does not count this many at each sequence's start; if none is left, it gives zeros */
  bool normalize;
  int k;
  int order[BD_MAX_DIMS];
  int dim;
  int64_t begin;
} bd_attributes;

typedef struct {
  bd_op op;
  bd_attributes attributes;
  bd_tensor in[BD_SLOTS], out[BD_OUTPUTS]; /* No output overlaps an input. */

  /* Set by the kernel's `prepare`. */
  void *state;
  size_t workspace_bytes, packed_bytes;
  size_t workspace_stride; /* from one CPU thread's part to the next */

  void *workspace;  /* Shared with other steps, so it keeps nothing between runs. */
  const char *name; /* for a profiler; may be NULL */
  int lane;         /* whose batch this is */
  bool overlaps;    /* The other lane's collective may be under way meanwhile. */
  int tiling;       /* For checks: a GEMM takes this one of BD_GEMM_TILINGS, counted from 1, if it has that. */
} bd_call;

/* Whether only a back end that has `defers_norm` can take the call. */
static inline bool bd_has_fused_epilogue(const bd_call *call) {
  if (call->in[BD_X].fixed_scale != 0 || call->out[0].fixed_scale != 0) return true;
  return call->op == BD_OP_LINEAR &&
         (call->attributes.gated || bd_present(&call->in[BD_RESIDUAL]) || bd_present(&call->in[BD_MOMENTS]));
}

/* The last dimension, and the product of the others. */
static inline int64_t bd_row_width(const bd_tensor *tensor) { return tensor->shape[tensor->dims - 1]; }
static inline int64_t bd_row_count(const bd_tensor *tensor) {
  int64_t rows = 1;
  for (int d = 0; d + 1 < tensor->dims; d++) rows *= tensor->shape[d];
  return rows;
}

/* One entry of the result of MOMENTS. */
typedef struct {
  double sum, squares;
} bd_moments;

/* The product of those of X's dimensions that have a bit in `dims`. */
static inline int64_t bd_extent(const bd_call *call, unsigned dims) {
  int64_t extent = 1;
  for (int d = 0; d < call->in[BD_X].dims; d++) extent *= dims >> d & 1 ? call->in[BD_X].shape[d] : 1;
  return extent;
}

/* How many statistics MOMENTS or STANDARDIZE has, and how many values each covers. */
static inline int64_t bd_statistic_count(const bd_call *call) { return bd_extent(call, ~call->attributes.reduced); }
static inline int64_t bd_population(const bd_call *call) {
  const bd_attributes *a = &call->attributes;
  return bd_present(&call->in[BD_WHOLE_MOMENTS]) ? a->population : bd_extent(call, a->reduced);
}
