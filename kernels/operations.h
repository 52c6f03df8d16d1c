/* The operations of a graph, and what one step hands to its kernel.
 *
 * Operands sit in slots named by role. A plain operation fills the slots that its formula names; fusion moves a
 * neighbour's operands into further slots of the same call, so one kernel can serve the plain and the fused form. */
#pragma once

#include "base/tensor.h"

typedef enum {
  /* Row-wise. Each is a case of  out = norm(activation(X[X_ROWS] + Y[Y_ROWS] + Z[Z_ROWS] + BIAS)) * GAMMA + BETA,
   * computed in fp32, whose absent parts drop out. Terms and outputs are [rows, width], each of any float type.
   * A *_ROWS operand is int32 [rows] and counts in the whole table: a row outside this rank's share is zeros.
   * out[1], if present, receives the same values in another type or, with `keeps_sum`, the values before the norm.
   * A result that an fp8 product reads is quantised to BD_E4M3. */
  BD_OP_GATHER,     /* X[X_ROWS] */
  BD_OP_ADD,        /* X + Y */
  BD_OP_BIAS,       /* X + BIAS */
  BD_OP_ACTIVATION, /* activation(X) */
  BD_OP_CAST,       /* X */
  BD_OP_LAYER_NORM, /* norm(X) * GAMMA + BETA, if any; fused, it is embeddings + norm, or bias + residual + norm */

  /* X [rows, in] times the transpose of WEIGHT [out, in], both of one type; the result has that type or fp32.
   * Fused: activation(product + BIAS). With a `precision`, the kernel quantises WEIGHT itself, and for integers also X.
   * For int16, WEIGHT may be fp32 beside a 16-bit X. For fp8, X is BD_E4M3, and the result has any float type or,
   * fused with a cast, that one. */
  BD_OP_LINEAR,

  /* X [rows, 2 * width] -> activation(left half) * right half, in X's type. */
  BD_OP_GATE,

  /* X as for attention -> the same, with each query and key head turned by its token's position X_ROWS[token].
   * Y is fp32 [positions, head_size]: the cosines of head_size / 2 angles, then their sines. Values i and
   * i + head_size / 2 of a head, a and b, become a cos - b sin and b cos + a sin. If GAMMA is present, each head first
   * gets an RMS norm, scaled by GAMMA [head_size] for a query and by BETA for a key. Values are copied. */
  BD_OP_ROTARY,

  /* X [tokens, (group + 2) * key heads * head_size] holds all queries, then all keys, then all values. Query head h
   * reads key head h / group. Sequence s is rows OFFSETS[s] to OFFSETS[s + 1] - 1, and attends to itself, within
   * `reach_back` and `reach_ahead`. BIAS, if present, is fp32 [query heads, 2 * longest - 1]; its entry
   * key - query + longest - 1 is added to the scaled score. out [tokens, query heads * head_size] has X's type.
   * Without OFFSETS, every sequence has `longest` tokens. Only then may there be a mask Y, fp32 [sequences or 1,
   * query heads or 1, longest or 1, longest], which is also added to the scaled score and may hold -infinity; a query
   * that sees no key gives zeros. With `interleaved`, group is 1 and X holds each head's query, key and value in turn.
   */
  BD_OP_ATTENTION,

  /* X [tokens, width], OFFSETS -> fp32 [sequences, width * pooling_count]. Fused: `normalize`. */
  BD_OP_POOL,
  /* fp32 rows divided by the larger of their length and 1e-12. */
  BD_OP_NORMALIZE,

  /* Logits X [rows, own vocabulary] -> fp32 [1, rows, candidates], laid out as below.
   * Fused: the logits are X times the transpose of WEIGHT, plus BIAS if present, and exist in fp32 for one chunk
   * of WEIGHT's rows at a time. WEIGHT is never packed, since it is also the embedding table.
   * The first own token is X's origin[1], or WEIGHT's origin[0] when fused. */
  BD_OP_TOP_K,
  /* X [shards, rows, candidates] -> probabilities under one softmax, fp32 [rows, k], and tokens, int32 [rows, k]. */
  BD_OP_MERGE_TOP_K,

  /* Logits X [tokens, own vocabulary], OFFSETS -> fp32 [sequences, whole vocabulary]: in the own columns
   * log(1 + max(0, the sequence's largest logit)), and zeros in the others. Fused as BD_OP_TOP_K is. */
  BD_OP_TERM_WEIGHTS,

  /* The operations above see leading dimensions as rows. Those below see every dimension, and compute in fp32.
   * Their operands and results are each of any float type. An operand that is broadcast lines up with the result's
   * last dimensions, and repeats along those that it lacks or has as 1. */

  /* X * score_scale * Y + Z, where Y and Z are optional and broadcast. */
  BD_OP_AFFINE,
  /* X [..., m, k] times Y [..., k, n], whose leading dimensions are equal. All three have one type, or out is fp32. */
  BD_OP_MATMUL,
  /* Along the last dimension. A row of -infinity gives zeros. */
  BD_OP_SOFTMAX,
  /* The result's dimension d is X's dimension order[d], in X's type. */
  BD_OP_TRANSPOSE,
  /* As much of X's dimension `dim` as the result has, from `begin`, in X's type. */
  BD_OP_SLICE,
  /* X -> fp64 [each dimension that is not among `reduced`, 2]: the sum and the sum of squares over those that are. */
  BD_OP_MOMENTS,
  /* (X - mean) / sqrt(variance + epsilon) * GAMMA + BETA, or its `rms` form, with statistics over the `reduced`
   * dimensions. GAMMA and BETA are optional, fp32 and broadcast. If X is only a share of those dimensions, Y is the
   * moments of the whole, in which each statistic covers `population` values. */
  BD_OP_STANDARDIZE,

  /* The rest have no kernels. */
  BD_OP_RESHAPE, /* X's buffer, in another shape */
  BD_OP_JOIN,    /* Y's buffer, or without Y a new one, with X copied into dimension `dim` from `begin` */
  BD_OP_PLACE,   /* X, in the placement that the result states; the planner replaces it */

  /* Inserted by the planner, to convert X along one axis of the mesh or to move it to another stage. */
  BD_OP_ALL_REDUCE,
  BD_OP_REDUCE_SCATTER,
  BD_OP_ALL_GATHER,
  BD_OP_ALL_TO_ALL,
  BD_OP_SEND,
  BD_OP_KEEP_SHARE, /* B -> S */
  BD_OP_ZERO_FILL,  /* B or S -> P */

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
  BD_SLOTS
} bd_slot;

enum { BD_TERMS = 3, BD_ROW_WISE_OUTPUTS = 2, BD_OUTPUTS = 3 };

/* A back end that has `defers_norm` has GEMMs with fused epilogues, which share the work of the passes around them.
 * - A `gated` LINEAR gives the GATE of its product.
 * - A LINEAR with a residual Y gives product + BIAS + Y. If present, out[1] receives the moments of each row of that
 *   sum, and in fp8 out[2] then receives the sum in e4m3.
 * - If it also has MOMENTS, which are Y's, then Y is first replaced by (Y - mean) / deviation * GAMMA.
 * - A LINEAR with MOMENTS and no Y divides each row of X by its deviation.
 * - A value in e4m3 may have a fixed scale. Then ATTENTION may write it too.
 * Moments are fp32 [parts, rows, 2]: sums and sums of squares, with room for a part for every BD_MOMENT_COLUMNS of a
 * row. A back end fills as many of the first parts as suits it. */
enum { BD_MOMENT_COLUMNS = 128, BD_GEMM_TILINGS = 4 };

/* Term t is in slot bd_term(t), and its row numbers are in the next. */
static inline bd_slot bd_term(int t) { return (bd_slot)(BD_X + 2 * t); }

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
         (call->attributes.gated || bd_present(&call->in[BD_Y]) || bd_present(&call->in[BD_MOMENTS]));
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
  return bd_present(&call->in[BD_Y]) ? call->attributes.population : bd_extent(call, call->attributes.reduced);
}
