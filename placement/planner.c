/* Gives each node, in turn, the signature whose inputs cost the least to convert. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "placement/passes.h"
#include "placement/rules.h"

typedef struct {
  bd_graph *graph;
  const bd_mesh *mesh;
  bd_value *stand_ins; /* by original value: what readers get for a `place` node's result */
} planner;

static bd_value_info *info(const planner *p, bd_value value) { return bd_info(p->graph, value); }

static bool same_form(const bd_value_info *a, const bd_value_info *b) {
  for (int d = 0; d < a->dims; d++) {
    const bd_dim *x = &a->shape[d], *y = &b->shape[d];
    if (x->symbol != y->symbol || x->size != y->size || x->unit != y->unit || x->blocks != y->blocks) return false;
  }
  return a->dims == b->dims && a->dtype == b->dtype && a->stage == b->stage &&
         memcmp(a->placement, b->placement, sizeof a->placement) == 0;
}

/* Adds the step that gives `x` this form, unless another reader already has. */
static bd_value derive(planner *p, bd_op op, bd_axis axis, bd_value x, bd_value_info form) {
  for (const bd_node *node = bd_nodes(p->graph); node < bd_nodes(p->graph) + bd_node_count(p->graph); node++)
    if (node->op == op && node->in[BD_X] == x && same_form(info(p, node->out[0]), &form)) return node->out[0];
  form.role = BD_ACTIVATION_VALUE;
  const bd_value out = bd_add_value(p->graph, form);
  bd_add_node(p->graph, (bd_node){op, form.stage, axis, .in[BD_X] = x, .out = {out}});
  return out;
}

static bd_value_info form_on(const planner *p, bd_value x, int stage) {
  bd_value_info form = *info(p, x);
  if (form.role != BD_ACTIVATION_VALUE) form.stage = stage;
  return form;
}

static bd_value retype(planner *p, bd_value x, bd_dtype dtype) {
  bd_value_info form = *info(p, x);
  if (form.dtype == dtype) return x;
  form.dtype = dtype;
  return derive(p, BD_OP_CAST, 0, x, form);
}

static bd_value convert_along(planner *p, bd_value x, int stage, bd_axis axis, bd_sbp to) {
  const bd_sbp from = info(p, x)->placement[axis];
  if (from == to) return x;
  if (from == BD_P && info(p, x)->summand_dtype != BD_F32) x = retype(p, x, info(p, x)->summand_dtype);
  bd_value_info form = form_on(p, x, stage);
  form.placement[axis] = to;
  return derive(p, bd_conversion(from, to), axis, x, form);
}

static bd_value send_to(planner *p, bd_value x, int stage) {
  bd_value_info form = form_on(p, x, stage);
  if (form.stage == stage) return x;
  form.stage = stage;
  return derive(p, BD_OP_SEND, 0, x, form);
}

/* A share travels to its stage before it is gathered, and a sum after it is taken. */
static bd_value convert(planner *p, bd_value x, int stage, const bd_sbp to[BD_AXES]) {
  const bd_value_info from = *info(p, x);
  const bd_sbp data = from.placement[BD_DATA_AXIS], tensor = from.placement[BD_TENSOR_AXIS];
  if (data != BD_P && tensor != BD_P) x = send_to(p, x, stage);
  /* The data axis cuts a dimension first, so it cannot change beneath the tensor axis's cut. */
  if (data != to[BD_DATA_AXIS] && tensor >= BD_S0 && (tensor == data || tensor == to[BD_DATA_AXIS]))
    x = convert_along(p, x, stage, BD_TENSOR_AXIS, BD_B);
  for (bd_axis axis = 0; axis < BD_AXES; axis++) x = convert_along(p, x, stage, axis, to[axis]);
  return send_to(p, x, stage);
}

/* Scales do not travel, so a rank quantises what it has once that has arrived. Shares travel in the weight's type. */
static bd_value quantised_operand(planner *p, const bd_node *linear, const bd_sbp to[BD_AXES]) {
  bd_value x = linear->in[BD_X];
  for (bd_axis axis = 0; axis < BD_AXES; axis++) {
    const bd_sbp from = info(p, x)->placement[axis];
    if (from >= BD_S0 && from != to[axis] && info(p, x)->role == BD_ACTIVATION_VALUE)
      x = retype(p, send_to(p, x, linear->stage), info(p, linear->in[BD_WEIGHT])->dtype);
  }
  x = convert(p, x, linear->stage, to);
  bd_value_info form = form_on(p, x, linear->stage);
  form.dtype = BD_E4M3;
  return derive(p, BD_OP_CAST, 0, x, form);
}

/* A whole weight is cut as it loads, at no cost to a run. */
static bool loads_as(const planner *p, const bd_value_info *value, bd_axis axis, bd_sbp to) {
  if (value->role != BD_WEIGHT_VALUE || value->placement[axis] != BD_B || to < BD_S0) return false;
  const bd_dim *dim = &value->shape[bd_split_dim(to)];
  return (to == BD_S0 || dim->blocks == 1) &&
         bd_parts_of(dim) >= p->mesh->size[BD_DATA_AXIS] * p->mesh->size[BD_TENSOR_AXIS];
}

static bd_value cut_at_load(planner *p, bd_value weight, const bd_sbp to[BD_AXES]) {
  bd_value_info cut = *info(p, weight);
  for (bd_axis axis = 0; axis < BD_AXES; axis++)
    if (loads_as(p, &cut, axis, to[axis])) cut.placement[axis] = to[axis];
  return same_form(&cut, info(p, weight)) ? weight : bd_add_value(p->graph, cut);
}

static bool splits_symbol(const bd_value_info *value, bd_sbp placement) {
  return placement >= BD_S0 && value->shape[bd_split_dim(placement)].symbol != BD_FIXED;
}

/* Replicas hold different batches, so nothing that is sized by one crosses the data axis. */
static bool can_convert(const bd_value_info *value, bd_axis axis, bd_sbp to) {
  for (int d = 0; d < value->dims && axis == BD_DATA_AXIS && value->placement[axis] != to; d++)
    if (value->shape[d].symbol != BD_FIXED) return false;
  return true;
}

/* In bytes sent, for a batch of some typical size. */
static double cost_of(const planner *p, const bd_value_info *value, bd_slot slot, bd_axis axis, bd_sbp to) {
  const bd_sbp from = value->placement[axis];
  if (from == to) return 0;
  if (loads_as(p, value, axis, to)) return 1e-9;
  if (slot == BD_WEIGHT || !can_convert(value, axis, to)) return INFINITY;
  double bytes = bd_dtype_size(value->dtype);
  for (int d = 0; d < value->dims; d++) bytes *= value->shape[d].symbol == BD_FIXED ? value->shape[d].size : 1024;
  switch (bd_conversion(from, to)) {
    case BD_OP_KEEP_SHARE: return 1e-6;
    case BD_OP_ALL_GATHER: return bytes;
    case BD_OP_ALL_REDUCE: return 2 * bytes;
    /* These two leave a share that a later step gathers, which pays only if it spares work on tokens meanwhile. */
    case BD_OP_REDUCE_SCATTER: return p->graph->splits_tokens && splits_symbol(value, to) ? bytes : 2.1 * bytes;
    default: return 1.1 * bytes;
  }
}

static bd_status no_rule(const planner *p, const bd_node *node, bd_axis axis) {
  bd_buffer inputs = {0};
  for (int slot = 0; slot < BD_SLOTS; slot++) {
    if (!node->in[slot]) continue;
    const bd_value_info *value = info(p, node->in[slot]);
    bd_buffer_printf(&inputs, "%s%s as %s", inputs.size ? ", " : "", value->name, bd_sbp_name(value->placement[axis]));
  }
  bd_set_error("%s has no rule for %.*s", bd_op_name(node->op), (int)inputs.size, inputs.data);
  bd_buffer_free(&inputs);
  return BD_ERR_USAGE;
}

static bd_status choose_signature(const planner *p, const bd_node *node, bd_axis axis, bd_signature *best) {
  *best = (bd_signature){0};
  if (p->mesh->size[axis] == 1) return BD_OK;
  bd_signature all[BD_MOST_SIGNATURES];
  double lowest = INFINITY;
  const int count = bd_signatures(p->graph, node, &bd_operations[node->op], p->mesh, axis, all);
  for (int i = 0; i < count; i++) {
    double cost = 0;
    for (bd_slot slot = 0; slot < BD_SLOTS; slot++)
      if (node->in[slot]) cost += cost_of(p, info(p, node->in[slot]), slot, axis, all[i].in[slot]);
    if (cost < lowest) *best = all[i], lowest = cost;
  }
  return lowest < INFINITY ? BD_OK : no_rule(p, node, axis);
}

/* If a norm's own dimensions are split, the ranks add up their moments. */
static void exchange_statistics(planner *p, bd_node *norm) {
  const bd_value_info x = form_on(p, norm->in[BD_X], norm->stage);
  const unsigned reduced = norm->op == BD_OP_LAYER_NORM ? 1U << (x.dims - 1) : norm->attributes.reduced;
  bd_value_info moments = {x.name, .dtype = BD_F64, .stage = norm->stage};
  bd_sbp summed[BD_AXES];
  int64_t population = 1;
  for (int d = 0; d < x.dims; d++) {
    const bool is_reduced = reduced >> d & 1;
    for (bd_axis axis = 0; axis < BD_AXES; axis++)
      if (bd_split_dim(x.placement[axis]) == d) moments.placement[axis] = is_reduced ? BD_P : BD_S0 + moments.dims;
    if (is_reduced) population *= x.shape[d].size;
    if (!is_reduced) moments.shape[moments.dims++] = x.shape[d];
  }
  moments.shape[moments.dims++] = (bd_dim){BD_FIXED, 2, 1, 1};
  for (bd_axis axis = 0; axis < BD_AXES; axis++)
    summed[axis] = moments.placement[axis] == BD_P ? BD_B : moments.placement[axis];
  if (memcmp(summed, moments.placement, sizeof summed) == 0) return;

  norm->op = BD_OP_STANDARDIZE;
  norm->attributes.reduced = reduced;
  norm->attributes.population = population;
  const bd_value own = bd_add_value(p->graph, moments);
  bd_add_node(p->graph, (bd_node){BD_OP_MOMENTS, norm->stage, .attributes = norm->attributes,
                                  .in[BD_X] = norm->in[BD_X], .out = {own}});
  norm->in[BD_WHOLE_MOMENTS] = convert(p, own, norm->stage, summed);
}

static bd_status place_node(planner *p, bd_node node) {
  const bd_operation *operation = &bd_operations[node.op];
  bd_signature chosen[BD_AXES];
  for (bd_axis axis = 0; axis < BD_AXES; axis++) BD_CHECK(choose_signature(p, &node, axis, &chosen[axis]));
  const bd_dtype operand = info(p, node.in[node.attributes.precision == BD_FP8 ? BD_WEIGHT : BD_X])->dtype;
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++) {
    if (!node.in[slot]) continue;
    const bd_sbp to[BD_AXES] = {chosen[BD_DATA_AXIS].in[slot], chosen[BD_TENSOR_AXIS].in[slot]};
    if (slot == BD_X && node.attributes.precision == BD_FP8) {
      node.in[slot] = quantised_operand(p, &node, to);
      continue;
    }
    const bd_dtype dtype = info(p, node.in[slot])->dtype;
    node.in[slot] = convert(p, cut_at_load(p, node.in[slot], to), node.stage, to);
    if (operation->kind != BD_ROW_WISE || bd_term_in(slot) < 0) node.in[slot] = retype(p, node.in[slot], dtype);
  }
  if (node.op == BD_OP_LAYER_NORM || node.op == BD_OP_STANDARDIZE) exchange_statistics(p, &node);
  for (int i = 0; i < BD_OUTPUTS && node.out[i]; i++) {
    bd_value_info *out = info(p, node.out[i]);
    for (bd_axis axis = 0; axis < BD_AXES; axis++) out->placement[axis] = chosen[axis].out[i];
    out->stage = node.stage;
    if (operation->narrow_summands && bd_dtype_size(operand) == 2 && !p->graph->sums_in_fp32)
      out->summand_dtype = operand;
  }
  bd_add_node(p->graph, node);
  return p->graph->status;
}

static bd_status obey_request(planner *p, bd_node node) {
  const bd_value_info x = *info(p, node.in[BD_X]);
  bd_sbp to[BD_AXES];
  for (bd_axis axis = 0; axis < BD_AXES; axis++) {
    const bd_sbp wanted = info(p, node.out[0])->placement[axis];
    to[axis] = wanted == BD_ANY || p->mesh->size[axis] == 1 ? x.placement[axis] : wanted;
    if (!can_convert(&x, axis, to[axis]))
      return bd_fail(BD_ERR_USAGE, "%s cannot go from %s to %s along the data axis, whose batches differ in size",
                     x.name, bd_sbp_name(x.placement[axis]), bd_sbp_name(to[axis]));
  }
  bd_value placed = retype(p, convert(p, node.in[BD_X], node.stage, to), x.dtype);
  if (info(p, placed)->role != BD_ACTIVATION_VALUE)
    placed = derive(p, BD_OP_RESHAPE, 0, placed, form_on(p, placed, node.stage));
  p->stand_ins[node.out[0]] = placed;
  return p->graph->status;
}

/* Along an axis of one rank, every placement is the whole value. Along a longer one, no weight's share may be empty. */
static bd_status check_sources(const planner *p) {
  for (bd_value v = 1; v < bd_value_count(p->graph); v++) {
    bd_value_info *value = info(p, v);
    int ranks[BD_MAX_DIMS] = {1, 1, 1, 1, 1};
    for (bd_axis axis = 0; axis < BD_AXES; axis++) {
      if (p->mesh->size[axis] == 1) value->placement[axis] = BD_B;
      const int d = bd_split_dim(value->placement[axis]);
      if (d < 0 || value->role != BD_WEIGHT_VALUE) continue;
      ranks[d] *= p->mesh->size[axis];
      if (bd_parts_of(&value->shape[d]) < ranks[d])
        return bd_fail(BD_ERR_USAGE, "%s has %" PRId64 " parts, too few for %d ranks", value->name,
                       bd_parts_of(&value->shape[d]), ranks[d]);
    }
  }
  return BD_OK;
}

static bd_value stand_in(const planner *p, bd_value value) { return p->stand_ins[value] ? p->stand_ins[value] : value; }

static bd_status place_or_obey(planner *p, bd_node node) {
  int latest = 0;
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++) {
    node.in[slot] = stand_in(p, node.in[slot]);
    latest = bd_max(latest, form_on(p, node.in[slot], 0).stage);
  }
  if (node.stage == BD_FOLLOW_INPUTS) node.stage = latest;
  if (node.stage < 0 || node.stage >= p->mesh->stages)
    return bd_fail(BD_ERR_USAGE, "%s is on stage %d, but the mesh has %d", info(p, node.out[0])->name, node.stage,
                   p->mesh->stages);
  return (node.op == BD_OP_PLACE ? obey_request : place_node)(p, node);
}

bd_status bd_place(bd_graph *graph, const bd_mesh *mesh) {
  BD_CHECK(graph->status);
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_graph unplaced = {.nodes = graph->nodes};
  graph->nodes = (bd_buffer){0};
  planner p = {.graph = graph, .mesh = mesh};
  BD_TRY(BD_NEW(&arena, p.stand_ins, bd_value_count(graph)));
  BD_TRY(check_sources(&p));
  for (int i = 0; i < bd_node_count(&unplaced); i++) BD_TRY(place_or_obey(&p, bd_nodes(&unplaced)[i]));
  for (int i = 0; i < graph->result_count; i++) graph->results[i] = stand_in(&p, graph->results[i]);
done:
  bd_graph_free(&unplaced);
  bd_arena_free(&arena);
  return status;
}
