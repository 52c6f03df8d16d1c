#include "placement/builder.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "placement/describe.h"

/* Lengths fit an int, byte counts are far from overflow, and the planner's own values still fit below the tag. */
static const int64_t MOST_ELEMENTS = INT64_C(1) << 44;
enum { MOST_VALUES = 1 << (BD_INDEX_BITS - 4) };

bool bd_building(bd_scope s) { return s.graph && s.graph->status == BD_OK; }

bd_status bd_graph_status(bd_graph *graph) {
  if (!graph) return bd_fail(BD_ERR_USAGE, "the graph is NULL");
  if (graph->status != BD_OK) bd_set_error("%s", graph->message ? graph->message : "out of memory for the graph");
  return graph->status;
}

#define FORMAT(text, format)                          \
  do {                                                \
    va_list arguments;                                \
    va_start(arguments, format);                      \
    vsnprintf(text, sizeof(text), format, arguments); \
    va_end(arguments);                                \
  } while (0)

bd_value bd_reject(bd_scope s, const char *format, ...) {
  if (!bd_building(s)) return 0;
  char reason[BD_MESSAGE_BYTES];
  FORMAT(reason, format);
  const bool is_named = s.prefix && *s.prefix;
  s.graph->status = bd_fail(BD_ERR_USAGE, "%s%s%s", is_named ? s.prefix : "", is_named ? ": " : "", reason);
  bd_arena_printf(&s.graph->names, &s.graph->message, "%s", bd_error());
  return 0;
}

bool bd_require(bd_scope s, bool fits, const char *op, bd_value a, bd_value b) {
  if (!fits && bd_building(s))
    bd_reject(s, "%s cannot combine %s and %s", op, bd_value_in_words(bd_info(s.graph, a)).text,
              bd_value_in_words(bd_info(s.graph, b)).text);
  return bd_building(s);
}

bool bd_require_that(bd_scope s, bool fits, const char *op, bd_value x, const char *reason, ...) {
  if (fits || !bd_building(s)) return bd_building(s);
  char text[BD_MESSAGE_BYTES];
  FORMAT(text, reason);
  return bd_reject(s, "%s of %s: %s", op, bd_value_in_words(bd_info(s.graph, x)).text, text);
}

bd_shape bd_check_operand(bd_scope s, const char *op, bd_value x, bool any_type) {
  if (!x) bd_reject(s, "%s lacks an operand: it was given 0", op);
  if (bd_building(s) &&
      (x >> BD_INDEX_BITS != s.graph->tag || !bd_untagged(x) || bd_untagged(x) >= bd_value_count(s.graph)))
    bd_reject(s, "%s was given %d, which is not a value of this graph", op, x);
  if (!bd_building(s)) return BD_SHAPE(1);
  bd_require_that(s, any_type || bd_is_float(bd_info(s.graph, x)->dtype), op, x, "it needs a float type");
  return bd_shape_in(bd_info(s.graph, x));
}

bd_shape bd_shape_of(bd_scope s, bd_value x) { return bd_check_operand(s, "bd_shape_of", x, true); }

bd_dtype bd_dtype_of(bd_scope s, bd_value x) {
  bd_check_operand(s, "bd_dtype_of", x, true);
  return bd_building(s) ? bd_info(s.graph, x)->dtype : BD_F32;
}

int bd_check_axis(bd_scope s, const char *op, bd_value x, int axis) {
  const int dims = bd_check_operand(s, op, x, true).dims;
  return bd_require_that(s, axis >= -dims && axis < dims, op, x, "it has no axis %d", axis) ? (axis + dims) % dims : 0;
}

const char *bd_scoped_name(bd_scope s, const char *separator, const char *name) {
  const char *whole = "", *prefix = s.prefix ? s.prefix : "";
  if (!name) bd_reject(s, "a name is NULL");
  if (bd_building(s))
    s.graph->status = bd_arena_printf(&s.graph->names, &whole, "%s%s%s", prefix, *prefix ? separator : "", name);
  return whole;
}

bd_scope bd_root_scope(bd_graph *graph, bd_dtype dtype) {
  const bd_scope s = {graph,
                      "",
                      dtype,
                      dtype == BD_BF16 ? BD_F32 : dtype,
                      .stage = BD_FOLLOW_INPUTS,
                      .stages = graph && graph->stages ? graph->stages : 1};
  if (!bd_is_float(dtype)) bd_reject(s, "a scope's type must be fp32, fp16 or bf16");
  return s;
}

bd_scope bd_within(bd_scope scope, const char *format, ...) {
  char name[512];
  if (format) FORMAT(name, format);
  scope.prefix = bd_scoped_name(scope, ".", format ? name : NULL);
  return scope;
}

bd_scope bd_in_fp32(bd_scope scope) {
  scope.operand = scope.stream = BD_F32;
  scope.precision = BD_UNQUANTISED;
  return scope;
}

bd_scope bd_on_stage(bd_scope scope, int stage) {
  scope.stage = stage;
  return scope;
}

static bd_status check_dims(const bd_value_info *value, bool varies) {
  int64_t elements = 1;
  for (const bd_dim *dim = value->shape; dim < value->shape + value->dims; dim++) {
    if (dim->symbol != BD_FIXED && varies) continue;
    if (dim->symbol != BD_FIXED) return bd_fail(BD_ERR_USAGE, "a dimension's symbol is not 0");
    if (dim->size < 1 || dim->size > INT32_MAX) return bd_fail(BD_ERR_USAGE, "a size must be from 1 to %d", INT32_MAX);
    if (dim->unit < 1 || dim->blocks < 1 || dim->size % dim->blocks || dim->size / dim->blocks % dim->unit)
      return bd_fail(BD_ERR_USAGE, "%" PRId64 " is not %" PRId64 " blocks of units of %" PRId64, dim->size, dim->blocks,
                     dim->unit);
    if (dim->size > MOST_ELEMENTS / elements) return bd_fail(BD_ERR_USAGE, "it has more than 2^44 elements");
    elements *= dim->size;
  }
  return BD_OK;
}

static bd_status check_placement(const bd_value_info *value) {
  for (bd_axis axis = 0; axis < BD_AXES; axis++) {
    const bd_sbp sbp = value->placement[axis];
    if (sbp == BD_ANY && value->role == BD_ACTIVATION_VALUE) continue;
    if (sbp < BD_B || sbp > BD_S4) return bd_fail(BD_ERR_USAGE, "%d is no placement for it", sbp);
    const bool is_bad_sum = sbp == BD_P && (value->role == BD_WEIGHT_VALUE || value->dtype == BD_I32);
    if (is_bad_sum || bd_split_dim(sbp) >= value->dims)
      return bd_fail(BD_ERR_USAGE, "it cannot be placed as %s", bd_sbp_name(sbp));
  }
  return BD_OK;
}

bd_status bd_check_value(const bd_value_info *value, bool varies) {
  if (!bd_is_float(value->dtype) && value->dtype != BD_I32)
    return bd_fail(BD_ERR_USAGE, "%s: the type must be fp32, fp16, bf16 or int32", value->name);
  if (value->dims < 1 || value->dims > BD_MAX_DIMS)
    return bd_fail(BD_ERR_USAGE, "%s has %d dimensions, not 1 to %d", value->name, value->dims, BD_MAX_DIMS);
  if (check_dims(value, varies) == BD_OK && check_placement(value) == BD_OK) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s: %s", bd_value_in_words(value).text, bd_error());
}

bd_value_info bd_shaped(bd_value_info value, bd_shape shape) {
  value.dims = shape.dims;
  for (int d = 0; d < BD_MAX_DIMS; d++) value.shape[d] = d < shape.dims ? shape.dim[d] : (bd_dim){0};
  return value;
}

bd_shape bd_shape_in(const bd_value_info *value) {
  bd_shape shape = {.dims = value->dims};
  memcpy(shape.dim, value->shape, sizeof shape.dim);
  return shape;
}

bd_value bd_declare(bd_scope s, bd_value_info value) {
  if (!bd_building(s)) return 0;
  if (s.graph->is_sealed) return bd_reject(s, "the graph has been compiled, and takes no more operations");
  if (!bd_is_float(s.operand) || !bd_is_float(s.stream) || (unsigned)s.precision >= BD_PRECISIONS)
    return bd_reject(s, "a scope's types must be fp32, fp16 or bf16, and its precision a bd_precision");
  if (bd_value_count(s.graph) > MOST_VALUES) return bd_reject(s, "a graph has at most %d values", MOST_VALUES);
  if (bd_check_value(&value, !s.graph->tag) != BD_OK) return bd_reject((bd_scope){.graph = s.graph}, "%s", bd_error());
  const bd_value index = bd_add_value(s.graph, value);
  return index ? s.graph->tag << BD_INDEX_BITS | index : 0;
}

bd_value bd_new_value(bd_scope s, const char *name, bd_dtype dtype, bd_shape shape) {
  return bd_declare(s, bd_shaped((bd_value_info){bd_scoped_name(s, ":", name), .dtype = dtype}, shape));
}

void bd_emit_node(bd_scope s, bd_node node) {
  if (!bd_building(s)) return;
  node.stage = s.stage;
  for (int slot = 0; slot < BD_SLOTS; slot++) node.in[slot] = bd_untagged(node.in[slot]);
  for (int i = 0; i < BD_OUTPUTS; i++) node.out[i] = bd_untagged(node.out[i]);
  bd_add_node(s.graph, node);
}

bd_value bd_emit(bd_scope s, bd_node node, bd_dtype dtype, bd_shape shape) {
  node.out[0] = bd_new_value(s, bd_op_name(node.op), dtype, shape);
  bd_emit_node(s, node);
  return node.out[0];
}

bd_value bd_emit_like_x(bd_scope s, bd_node node, bd_dtype dtype) {
  return bd_emit(s, node, dtype, bd_shape_of(s, node.in[BD_X]));
}
