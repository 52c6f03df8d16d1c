/* Every operation: the formula that its kernels compute, and its record, a bd_operation (placement/operation.h).
 * Kernels take only the enumerator from here. The order means nothing. */
/* clang-format off */

/* Row-wise. Each is a case of  out = norm(activation(X[X_ROWS] + Y[Y_ROWS] + Z[Z_ROWS] + BIAS)) * GAMMA + BETA,
 * computed in fp32, whose absent parts drop out. Terms and outputs are [rows, width], each of any float type.
 * A *_ROWS operand is int32 [rows] and counts in the whole table: a row outside this rank's share is zeros.
 * out[1], if present, receives the same values in another type or, with `keeps_sum`, the values before the norm.
 * A result that an fp8 product reads is quantised to BD_E4M3. */
BD_OPERATION(BD_OP_GATHER, "gather", BD_ROW_WISE, BD_TERMS_AS_ROWS, BD_COSTS_BYTES, .narrow_summands = true,
  .rules = {{{[BD_X] = "vw", [BD_X_ROWS] = "*"}, {"*w"}}, /* X[X_ROWS]; others' rows give zeros */
            {{[BD_X] = "T.", [BD_X_ROWS] = "T"}, {"T."}}}) /* own rows of own activations */
BD_OPERATION(BD_OP_ADD, "add", BD_ROW_WISE, BD_TERMS_AS_ROWS, BD_COSTS_BYTES, /* X + Y */
  .rules = {{{[BD_X] = "*", [BD_Y] = "*"}, {"*"}}})
BD_OPERATION(BD_OP_BIAS, "bias", BD_ROW_WISE, BD_TERMS_AS_ROWS, BD_COSTS_BYTES, /* X + BIAS */
  .rules = {{{[BD_X] = "*", [BD_BIAS] = "*"}, {"*"}}})
BD_OPERATION(BD_OP_ACTIVATION, "activation", BD_ROW_WISE, BD_TERMS_AS_ROWS, BD_COSTS_BYTES, /* activation(X) */
  .rules = {{{[BD_X] = "*"}, {"*"}}})
BD_OPERATION(BD_OP_CAST, "cast", BD_ROW_WISE, BD_TERMS_AS_ROWS, BD_COSTS_BYTES, /* X */
  .rules = {{{[BD_X] = "*"}, {"*"}}})
/* norm(X) * GAMMA + BETA, if any; fused, it is embeddings + norm, or bias + residual + norm */
BD_OPERATION(BD_OP_LAYER_NORM, "layer-norm", BD_ROW_WISE, BD_TERMS_AS_ROWS, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*", [BD_GAMMA] = "*", [BD_BETA] = "*"}, {"*"}}})

/* X [rows, in] times the transpose of WEIGHT [out, in], both of one type; the result has that type or fp32.
 * Fused: activation(product + BIAS). With a `precision`, the kernel quantises WEIGHT itself, and for integers also X.
 * For int16, WEIGHT may be fp32 beside a 16-bit X. For fp8, X is BD_E4M3, and the result has any float type or,
 * fused with a cast, that one. */
BD_OPERATION(BD_OP_LINEAR, "linear", BD_KERNEL, BD_TERMS_AS_ROWS, BD_COSTS_GEMM, .narrow_summands = true,
  .rules = {{{[BD_X] = "*k", [BD_WEIGHT] = "nk"}, {"*n"}}})

/* X [rows, 2 * width] -> activation(left half) * right half, in X's type. */
BD_OPERATION(BD_OP_GATE, "gate", BD_KERNEL, BD_X_AS_ROWS, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*"}, {"*"}}}) /* the same columns of both halves */

/* X as for attention -> the same, with each query and key head turned by its token's entry in POSITIONS.
 * ANGLES is fp32 [positions, head_size]: the cosines of head_size / 2 angles, then their sines. Values i and
 * i + head_size / 2 of a head, a and b, become a cos - b sin and b cos + a sin. If GAMMA is present, each head first
 * gets an RMS norm, scaled by GAMMA [head_size] for a query and by BETA for a key. Values are copied. */
BD_OPERATION(BD_OP_ROTARY, "rotary", BD_KERNEL, BD_X_AS_ROWS, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*h", [BD_POSITIONS] = "*", [BD_ANGLES] = "..", [BD_GAMMA] = ".", [BD_BETA] = "."}, {"*h"}}})

/* X [tokens, (group + 2) * key heads * head_size] holds all queries, then all keys, then all values. Query head h
 * reads key head h / group. Sequence s is rows OFFSETS[s] to OFFSETS[s + 1] - 1, and attends to itself, within
 * `reach_back` and `reach_ahead`. BIAS, if present, is fp32 [query heads, 2 * longest - 1]; its entry
 * key - query + longest - 1 is added to the scaled score. out [tokens, query heads * head_size] has X's type.
 * Without OFFSETS, every sequence has `longest` tokens. Only then may there be a SCORE_MASK, fp32 [sequences or 1,
 * query heads or 1, longest or 1, longest], which is also added to the scaled score and may hold -infinity; a query
 * that sees no key gives zeros. With `interleaved`, group is 1 and X holds each head's query, key and value in turn. */
BD_OPERATION(BD_OP_ATTENTION, "attention", BD_KERNEL, BD_X_AS_ROWS, BD_COSTS_ATTENTION,
  .rules = {{{[BD_X] = "Th", [BD_BIAS] = "h.", [BD_OFFSETS] = "T"}, {"Th"}},
            {{[BD_X] = "b.h", [BD_BIAS] = "h.", [BD_SCORE_MASK] = "bh.."}, {"b.h"}}})

/* X [tokens, width], OFFSETS -> fp32 [sequences, width * pooling_count]. Fused: `normalize`. */
BD_OPERATION(BD_OP_POOL, "pool", BD_KERNEL, BD_X_AS_ROWS, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "T.", [BD_OFFSETS] = "T"}, {"T."}}})
/* fp32 rows divided by the larger of their length and 1e-12. */
BD_OPERATION(BD_OP_NORMALIZE, "normalize", BD_KERNEL, BD_X_AS_ROWS, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*."}, {"*."}}})

/* Logits X [rows, own vocabulary] -> fp32 [1, rows, candidates], laid out as at BD_CANDIDATES_MAX.
 * Fused: the logits are X times the transpose of WEIGHT, plus BIAS if present, and exist in fp32 for one chunk
 * of WEIGHT's rows at a time. WEIGHT is never packed, since it is also the embedding table.
 * The first own token is X's origin[1], or WEIGHT's origin[0] when fused. */
BD_OPERATION(BD_OP_TOP_K, "top-k", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_GEMM,
  .rules = {{{[BD_X] = "rv"}, {"vr."}}}) /* own vocabulary, own candidates */
/* X [shards, rows, candidates] -> probabilities under one softmax, fp32 [rows, k], and tokens, int32 [rows, k]. */
BD_OPERATION(BD_OP_MERGE_TOP_K, "merge-top-k", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = ".r."}, {"r.", "r."}}})

/* Logits X [tokens, own vocabulary], OFFSETS -> fp32 [sequences, whole vocabulary]: in the own columns
 * log(1 + max(0, the sequence's largest logit)), and zeros in the others. Fused as BD_OP_TOP_K is. */
BD_OPERATION(BD_OP_TERM_WEIGHTS, "term-weights", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_GEMM,
  .rules = {{{[BD_X] = "Tv", [BD_OFFSETS] = "T"}, {"T."}}}) /* others' columns are zeros */

/* From here to STANDARDIZE, kernels compute in fp32, on operands and results of any float type. A broadcast operand
 * lines up with the result's last dimensions, and repeats along those that it lacks or has as 1. */

/* X * score_scale * Y + Z, where Y and Z are optional and broadcast. */
BD_OPERATION(BD_OP_AFFINE, "affine", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*", [BD_Y] = "*", [BD_Z] = "*"}, {"*"}}})
/* X [..., m, k] times Y [..., k, n], whose leading dimensions are equal. All three have one type, or out is fp32. */
BD_OPERATION(BD_OP_MATMUL, "matmul", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*mk", [BD_Y] = "*kn"}, {"*mn"}}})
/* Along the last dimension. A row of -infinity gives zeros. */
BD_OPERATION(BD_OP_SOFTMAX, "softmax", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*."}, {"*."}}})
/* The result's dimension d is X's dimension order[d], in X's type. */
BD_OPERATION(BD_OP_TRANSPOSE, "transpose", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES, .relabel = follow_transpose,
  .rules = {{{[BD_X] = "*"}, {"*"}}})
/* As much of X's dimension `dim` as the result has, from `begin`, in X's type. */
BD_OPERATION(BD_OP_SLICE, "slice", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES, .relabel = keep_dim_whole,
  .rules = {{{[BD_X] = "*"}, {"*"}}})
/* X -> fp64 [each dimension that is not among `reduced`, 2]: the sum and the sum of squares over those that are. */
BD_OPERATION(BD_OP_MOMENTS, "moments", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES)
/* (X - mean) / sqrt(variance + epsilon) * GAMMA + BETA, or its `rms` form, with statistics over the `reduced`
 * dimensions. GAMMA and BETA are optional, fp32 and broadcast. If X is only a share of those dimensions, here or in a
 * LAYER_NORM, the planner has the ranks add up WHOLE_MOMENTS, in which each statistic covers `population` values. */
BD_OPERATION(BD_OP_STANDARDIZE, "standardize", BD_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES,
  .rules = {{{[BD_X] = "*", [BD_GAMMA] = "*", [BD_BETA] = "*"}, {"*"}}})

/* X's buffer, in another shape */
BD_OPERATION(BD_OP_RESHAPE, "reshape", BD_NO_KERNEL, BD_AS_SHAPED, BD_COSTS_NOTHING, .relabel = follow_reshape,
  .rules = {{{[BD_X] = "*"}, {"*"}}})
/* Y's buffer, or without Y a new one, with X copied into dimension `dim` from `begin` */
BD_OPERATION(BD_OP_JOIN, "join", BD_NO_KERNEL, BD_AS_SHAPED, BD_COSTS_BYTES, .relabel = keep_dim_whole,
  .rules = {{{[BD_X] = "*", [BD_Y] = "*"}, {"*"}}})
/* X, in the placement that the result states; the planner replaces it */
BD_OPERATION(BD_OP_PLACE, "place", BD_NO_KERNEL, BD_AS_SHAPED, BD_COSTS_NOTHING)

/* Inserted by the planner, to convert X along one axis of the mesh or to move it to another stage. */
BD_OPERATION(BD_OP_ALL_REDUCE, "all-reduce", BD_COLLECTIVE, BD_AS_SHAPED, BD_COSTS_TRANSFER, .transfer = BD_SUM_ALL)
BD_OPERATION(BD_OP_REDUCE_SCATTER, "reduce-scatter", BD_COLLECTIVE, BD_AS_SHAPED, BD_COSTS_TRANSFER,
  .transfer = BD_SUM_PIECES)
BD_OPERATION(BD_OP_ALL_GATHER, "all-gather", BD_COLLECTIVE, BD_AS_SHAPED, BD_COSTS_TRANSFER, .transfer = BD_GATHER_ALL)
BD_OPERATION(BD_OP_ALL_TO_ALL, "all-to-all", BD_COLLECTIVE, BD_AS_SHAPED, BD_COSTS_TRANSFER, .transfer = BD_EXCHANGE)
BD_OPERATION(BD_OP_SEND, "send", BD_COLLECTIVE, BD_AS_SHAPED, BD_COSTS_TRANSFER, .transfer = BD_EXCHANGE)
BD_OPERATION(BD_OP_KEEP_SHARE, "keep-share", BD_LOCAL_CONVERSION, BD_AS_SHAPED, BD_COSTS_BYTES) /* B -> S */
BD_OPERATION(BD_OP_ZERO_FILL, "zero-fill", BD_LOCAL_CONVERSION, BD_AS_SHAPED, BD_COSTS_BYTES) /* B or S -> P */
