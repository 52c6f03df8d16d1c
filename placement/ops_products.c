/* Table look-ups, products and attention. */
#include <math.h>

#include "placement/builder.h"

/* Notes on the input that `ids` are a form of how far they may go, for each run to check. */
static void bound_ids(bd_graph *graph, bd_value ids, bd_value table) {
  ids = bd_untagged(ids);
  for (int i = bd_node_count(graph) - 1; i >= 0 && bd_info(graph, ids)->role != BD_INPUT_VALUE; i--)
    if (bd_nodes(graph)[i].out[0] == ids) ids = bd_nodes(graph)[i].in[BD_X];
  bd_value *smallest = &bd_info(graph, ids)->smallest_table;
  if (!*smallest || bd_info(graph, table)->shape[0].size < bd_info(graph, *smallest)->shape[0].size)
    *smallest = bd_untagged(table);
}

bd_value bd_gather(bd_scope s, bd_value table, bd_value ids) {
  const bd_shape rows = bd_operand(s, "gather", table);
  bd_shape shape = bd_check_operand(s, "gather", ids, true);
  const bool fits =
      rows.dims == 2 && rows.dim[0].blocks == 1 && bd_dtype_of(s, ids) == BD_I32 && shape.dims < BD_MAX_DIMS;
  if (!bd_require(s, fits, "gather", table, ids)) return 0;
  shape.dim[shape.dims++] = rows.dim[1];
  const bd_value out = bd_emit(s, (bd_node){BD_OP_GATHER, .in = {[BD_X] = table, [BD_X_ROWS] = ids}}, s.stream, shape);
  if (out) bound_ids(s.graph, ids, table);
  return out;
}

/* A product has its operands' type or fp32, so any other takes a cast. */
static bd_value product(bd_scope s, bd_node node, bd_shape shape) {
  const bd_dtype dtype = bd_dtype_of(s, node.in[BD_X]) == s.stream ? s.stream : BD_F32;
  return bd_cast(s, bd_emit(s, node, dtype, shape), s.stream);
}

bd_value bd_linear(bd_scope s, bd_value x, bd_value weight) {
  bd_shape shape = bd_operand(s, "linear", x);
  const bd_shape matrix = bd_operand(s, "linear", weight);
  if (!bd_require(s, matrix.dims == 2 && bd_same_length(bd_last_dim(shape), matrix.dim[1]), "linear", x, weight))
    return 0;
  bd_require_that(s, bd_info(s.graph, weight)->role == BD_WEIGHT_VALUE, "linear", weight,
                  "it is not a weight; bd_matmul multiplies any two values");
  shape.dim[shape.dims - 1] = matrix.dim[0];
  if (s.precision != BD_FP8) x = bd_cast(s, x, bd_dtype_of(s, weight)); /* The planner casts to e4m3. */
  const bd_node node = {BD_OP_LINEAR, .attributes.precision = s.precision, .in = {[BD_X] = x, [BD_WEIGHT] = weight}};
  return product(s, node, shape);
}

bd_value bd_matmul(bd_scope s, bd_value x, bd_value y) {
  bd_shape shape = bd_operand(s, "matmul", x);
  const bd_shape right = bd_operand(s, "matmul", y);
  bool fits =
      shape.dims >= 2 && shape.dims == right.dims && bd_same_length(bd_last_dim(shape), right.dim[right.dims - 2]);
  for (int d = 0; fits && d < shape.dims - 2; d++) fits = bd_same_length(shape.dim[d], right.dim[d]);
  bd_require(s, fits, "matmul", x, y);
  shape.dim[shape.dims - 1] = bd_last_dim(right);
  x = bd_cast(s, x, s.operand);
  y = bd_cast(s, y, s.operand);
  return product(s, (bd_node){BD_OP_MATMUL, .in = {[BD_X] = x, [BD_Y] = y}}, shape);
}

bd_value bd_softmax(bd_scope s, bd_value x) {
  return bd_emit(s, (bd_node){BD_OP_SOFTMAX, .in[BD_X] = x}, s.stream, bd_operand(s, "softmax", x));
}

bool bd_check_mask(bd_scope s, const char *op, bd_value x, bd_value mask, int heads) {
  const bd_shape states = bd_operand(s, op, x), given = bd_operand(s, op, mask);
  const bd_shape scores = BD_SHAPE(states.dim[0].size, heads, states.dim[1].size, states.dim[1].size);
  return bd_require(s, bd_broadcasts_to(given, scores) && bd_same_length(bd_last_dim(given), bd_last_dim(scores)), op,
                    x, mask);
}

/* As the kernel takes it: fp32, with four dimensions. */
static bd_value attention_mask(bd_scope s, bd_value mask) {
  const bd_shape given = bd_shape_of(s, mask);
  bd_shape shape = BD_SHAPE(1, 1, 1, 1);
  for (int d = 0; d < given.dims; d++) shape.dim[d + shape.dims - given.dims] = given.dim[d];
  shape.dim[1] = bd_fixed(shape.dim[1].size); /* Blocks would give a rank the masks of other heads than its own. */
  return bd_view(s, bd_cast(s, mask, BD_F32), shape);
}

bd_value bd_self_attention(bd_scope s, bd_value qkv, bd_value mask, int heads, float scale, bd_qkv_layout layout) {
  bd_shape shape = bd_operand(s, "attention", qkv);
  bd_require_that(s, (unsigned)layout <= BD_QKV_INTERLEAVED, "attention", qkv, "%d is no layout", layout);
  bd_require_that(s, isfinite(scale), "attention", qkv, "the scale is %g", scale);
  if (!bd_require_that(s, shape.dims == 3 && heads >= 1 && shape.dim[2].size % (INT64_C(3) * heads) == 0, "attention",
                       qkv, "it is not [batch, length, 3 * %d heads * size]", heads))
    return 0;
  const int size = shape.dim[2].size / 3 / heads, length = shape.dim[1].size;
  const bool interleaved = layout == BD_QKV_INTERLEAVED;
  bd_node node = {BD_OP_ATTENTION, .attributes = {.interleaved = interleaved,
                                                  .head_size = size,
                                                  .group = 1,
                                                  .reach_back = length,
                                                  .reach_ahead = length,
                                                  .score_scale = scale,
                                                  .longest = length}};
  if (mask && bd_check_mask(s, "attention", qkv, mask, heads)) node.in[BD_SCORE_MASK] = attention_mask(s, mask);
  shape.dim[2] = interleaved ? bd_units(heads, 3 * size) : bd_blocks(3, bd_units(heads, size));
  node.in[BD_X] = bd_view(s, bd_cast(s, qkv, s.operand), shape);
  shape.dim[2] = bd_units(heads, size);
  return bd_emit(s, node, s.operand, shape);
}
