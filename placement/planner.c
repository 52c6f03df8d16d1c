#include <inttypes.h>
#include <limits.h>

#include "kernels/names.h"
#include "placement/passes.h"
#include "placement/rules.h"

typedef struct {
  bd_graph *graph;
  const bd_mesh *mesh;
  bd_value *converted; /* by original value, so that its readers share one collective */
} planner;

static const bd_conversion *conversion_for(const bd_value_info *value, bd_axis axis, bd_sbp to) {
  if (axis != BD_TENSOR_AXIS || value->role == BD_WEIGHT_VALUE) return NULL;
  for (const bd_conversion *c = bd_conversions; c->collective != BD_OP_COUNT; c++)
    if (c->from == value->placement[axis] && c->to == to) return c;
  return NULL;
}

static bd_value convert(planner *p, bd_value value, bd_axis axis, bd_sbp to) {
  bd_value_info info = *bd_info(p->graph, value);
  if (info.placement[axis] == to) return value;
  if (!p->converted[value]) {
    const bd_op collective = conversion_for(&info, axis, to)->collective;
    info.placement[axis] = to;
    p->converted[value] = bd_add_value(p->graph, info);
    bd_add_node(p->graph, (bd_node){collective, .in[BD_X] = value, .out = {p->converted[value]}});
  }
  return p->converted[value];
}

/* How many inputs the rule would convert, or INT_MAX if it cannot apply. */
static int cost_of(const planner *p, const bd_node *node, const bd_rule *rule, bd_axis axis) {
  if (rule->op != node->op || (rule->data_axis_only && axis != BD_DATA_AXIS)) return INT_MAX;
  int cost = 0;
  for (int slot = 0; slot < BD_SLOTS; slot++) {
    if (!node->in[slot]) continue;
    const bd_value_info *value = bd_info(p->graph, node->in[slot]);
    if (value->placement[axis] != rule->in[slot] && !conversion_for(value, axis, rule->in[slot])) return INT_MAX;
    cost += value->placement[axis] != rule->in[slot];
  }
  return cost;
}

static bd_status no_rule(const planner *p, const bd_node *node, bd_axis axis) {
  bd_buffer inputs = {0};
  for (int slot = 0; slot < BD_SLOTS; slot++) {
    if (!node->in[slot]) continue;
    const bd_value_info *value = bd_info(p->graph, node->in[slot]);
    bd_buffer_printf(&inputs, "%s%s as %s", inputs.size ? ", " : "", value->name, bd_sbp_name(value->placement[axis]));
  }
  bd_set_error("%s has no rule for %.*s", bd_op_name(node->op), (int)inputs.size, inputs.data);
  bd_buffer_free(&inputs);
  return BD_ERR_USAGE;
}

static bd_status place_on_axis(planner *p, bd_node *node, bd_axis axis) {
  const bd_rule *best = NULL;
  int lowest = INT_MAX;
  for (const bd_rule *rule = bd_rules; rule->op != BD_OP_COUNT; rule++) {
    const int cost = cost_of(p, node, rule, axis);
    if (cost < lowest) best = rule, lowest = cost;
  }
  if (!best) return no_rule(p, node, axis);
  for (int slot = 0; slot < BD_SLOTS; slot++)
    if (node->in[slot]) node->in[slot] = convert(p, node->in[slot], axis, best->in[slot]);
  for (int i = 0; i < BD_OUTPUTS; i++) bd_info(p->graph, node->out[i])->placement[axis] = best->out;
  return p->graph->status;
}

static bd_status make_result_whole(planner *p, bd_value *result) {
  const bd_value_info *value = bd_info(p->graph, *result);
  const bd_sbp placement = value->placement[BD_TENSOR_AXIS];
  if (placement != BD_B && !conversion_for(value, BD_TENSOR_AXIS, BD_B))
    return bd_fail(BD_ERR_USAGE, "the result %s is %s, which no collective makes whole", value->name,
                   bd_sbp_name(placement));
  *result = convert(p, *result, BD_TENSOR_AXIS, BD_B);
  return p->graph->status;
}

/* Along an axis of one rank, every placement is the whole value. Along a longer one, no share may be empty. */
static bd_status check_sources(const planner *p) {
  for (bd_value v = 1; v < bd_value_count(p->graph); v++) {
    bd_value_info *value = bd_info(p->graph, v);
    for (int axis = 0; axis < BD_AXES; axis++)
      if (p->mesh->size[axis] == 1) value->placement[axis] = BD_B;
    const int d = bd_split_dim(value->placement[BD_TENSOR_AXIS]), shards = p->mesh->size[BD_TENSOR_AXIS];
    if (d < 0) continue;
    const int64_t units = value->shape[d].size / value->shape[d].blocks / value->shape[d].unit;
    if (units < shards)
      return bd_fail(BD_ERR_USAGE, "%s has %" PRId64 " parts, too few for %d ranks", value->name, units, shards);
  }
  return BD_OK;
}

bd_status bd_place(bd_graph *graph, const bd_mesh *mesh) {
  BD_CHECK(graph->status);
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_graph unplaced = {.nodes = graph->nodes};
  graph->nodes = (bd_buffer){0};
  planner p = {.graph = graph, .mesh = mesh};
  BD_TRY(BD_NEW(&arena, p.converted, bd_value_count(graph)));
  BD_TRY(check_sources(&p));
  for (int i = 0; i < bd_node_count(&unplaced); i++) {
    bd_node node = bd_nodes(&unplaced)[i];
    for (bd_axis axis = 0; axis < BD_AXES; axis++)
      if (mesh->size[axis] > 1) BD_TRY(place_on_axis(&p, &node, axis));
    bd_add_node(graph, node);
  }
  for (int i = 0; i < graph->result_count; i++) BD_TRY(make_result_whole(&p, &graph->results[i]));
done:
  bd_graph_free(&unplaced);
  bd_arena_free(&arena);
  return status == BD_OK ? graph->status : status;
}
