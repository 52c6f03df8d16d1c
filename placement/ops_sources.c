/* Where a graph begins and ends. */
#include <string.h>

#include "placement/builder.h"

bd_value bd_input(bd_scope s, const char *name, bd_dtype dtype, bd_shape shape, bd_placement placement) {
  const bd_value_info input = {bd_scoped_name(s, ".", name), BD_INPUT_VALUE, dtype,
                               .placement = {placement.data, placement.tensor}, .stage = placement.stage};
  if (placement.stage < BD_EVERY_STAGE || placement.stage >= s.stages)
    bd_reject(s, "input %s is on stage %d, but the mesh has %d", name, placement.stage, s.stages);
  const bd_value x = bd_declare(s, bd_shaped(input, shape));
  if (s.stages == 1 || placement.stage == BD_EVERY_STAGE) return x;
  return bd_convert_placement(bd_on_stage(s, placement.stage), x, BD_ANY, BD_ANY); /* Other stages get it sent. */
}

bd_value bd_batch_input(bd_scope s, const char *name, bd_dim length) {
  return bd_input(s, name, BD_I32, BD_DIMS(length), (bd_placement){BD_S0, BD_B, BD_EVERY_STAGE});
}

static bd_value weight(bd_scope s, const char *name, bd_dtype dtype, bd_shape shape, bd_sbp placement) {
  const bd_value_info info = {bd_scoped_name(s, ".", name), BD_WEIGHT_VALUE, dtype, .placement = {BD_B, placement}};
  const bd_value value = bd_declare(s, bd_shaped(info, shape));
  bd_require_that(s, placement != BD_S1 || shape.dim[1].blocks == 1, "loading", value,
                  "split columns cannot have blocks");
  const char *list = strrchr(info.name, '{');
  int64_t sources = 1;
  for (const char *c = list; c && *c && *c != '}'; c++) sources += *c == ',';
  /* Spare blocks are the grouped queries of the library's own models. Their order depends on the mesh. */
  const int64_t spare = shape.dim[0].blocks - sources;
  bd_require_that(s, !value || !list || (strchr(list, '}') && (s.graph->tag ? spare == 0 : spare >= 0)), "loading",
                  value, "its name must list, between braces, a source for each block of its first dimension");
  return value;
}

bd_value bd_matrix(bd_scope s, const char *name, bd_dim rows, bd_dim columns, bd_sbp placement) {
  const bd_value matrix = weight(s, name, s.operand, BD_DIMS(rows, columns), placement);
  if (matrix) bd_info(s.graph, matrix)->precision = s.precision;
  return matrix;
}

bd_value bd_vector(bd_scope s, const char *name, bd_dim length, bd_sbp placement) {
  return weight(s, name, BD_F32, BD_DIMS(length), placement);
}

bd_value bd_derived_matrix(bd_scope s, const char *name, bd_dim rows, bd_dim columns, bd_sbp placement,
                           bd_recipe recipe) {
  const bd_value matrix = bd_matrix(bd_in_fp32(s), name, rows, columns, placement);
  if (matrix) bd_info(s.graph, matrix)->recipe = recipe;
  return matrix;
}

bd_value bd_convert_placement(bd_scope s, bd_value x, bd_sbp data, bd_sbp tensor) {
  const bd_shape shape = bd_check_operand(s, "place", x, true);
  if (!bd_building(s)) return 0;
  const bd_value_info *from = bd_info(s.graph, x),
                      placed = {from->name, .dtype = from->dtype, .placement = {data, tensor}};
  const bd_value out = bd_declare(s, bd_shaped(placed, shape));
  bd_emit_node(s, (bd_node){BD_OP_PLACE, .in[BD_X] = x, .out = {out}});
  return out;
}

void bd_result(bd_scope s, bd_value value) {
  bd_check_operand(s, "result", value, true);
  bd_result_as_placed(s, bd_convert_placement(s, value, BD_ANY, BD_B));
}

void bd_result_as_placed(bd_scope s, bd_value value) {
  bd_check_operand(s, "result", value, true);
  value = bd_convert_placement(s, value, BD_ANY, BD_ANY);
  if (value && s.graph->result_count == BD_MAX_RESULTS) bd_reject(s, "a graph has at most %d results", BD_MAX_RESULTS);
  if (bd_building(s)) s.graph->results[s.graph->result_count++] = bd_untagged(value);
}
