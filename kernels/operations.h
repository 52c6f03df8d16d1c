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
   * out[1], if present, receives the same values in another type. */
  BD_OP_GATHER,     /* X[X_ROWS] */
  BD_OP_ADD,        /* X + Y */
  BD_OP_BIAS,       /* X + BIAS */
  BD_OP_ACTIVATION, /* activation(X) */
  BD_OP_CAST,       /* X */
  BD_OP_LAYER_NORM, /* norm(X) * GAMMA + BETA, if any; fused, it is embeddings + norm, or bias + residual + norm */

  /* X [rows, in] times the transpose of WEIGHT [out, in], both of one type; the result has that type or fp32.
   * Fused: activation(product + BIAS). */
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
   * key - query + longest - 1 is added to the scaled score. out [tokens, query heads * head_size] has X's type. */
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

  /* Inserted by the planner and run by the executor, on X. */
  BD_OP_ALL_REDUCE,
  BD_OP_ALL_GATHER,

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
  BD_SLOTS
} bd_slot;

enum { BD_TERMS = 3, BD_OUTPUTS = 2 };

/* Term t is in slot bd_term(t), and its row numbers are in the next. */
static inline bd_slot bd_term(int t) { return (bd_slot)(BD_X + 2 * t); }

typedef enum { BD_IDENTITY, BD_GELU, BD_GELU_TANH, BD_RELU, BD_TANH, BD_SILU } bd_activation;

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
  float epsilon; /* of the norm */
  bool rms;      /* the norm divides by the root mean square, and subtracts no mean */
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
} bd_attributes;

typedef struct {
  bd_op op;
  bd_attributes attributes;
  bd_tensor in[BD_SLOTS], out[BD_OUTPUTS]; /* No output overlaps an input, except in an all-reduce. */

  /* Set by the kernel's `prepare`. */
  void *state;
  size_t workspace_bytes, packed_bytes;

  void *workspace; /* Shared with other steps, so it keeps nothing between runs. */
} bd_call;
