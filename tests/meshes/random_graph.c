#include "tests/meshes/random_graph.h"

#include <string.h>

#include "base/random.h"

enum { NODES = 14, RESULTS = 4, MOST_ELEMENTS = 4000, TABLE_ROWS = 9 };

typedef struct {
  bd_graph *graph;
  const bd_mesh *mesh;
  uint64_t seed, draws;
  bd_value made[2 * NODES];
  int count;
} maker;

static int draw(maker *m, int limit) { return (int)(bd_random_bits(m->seed, m->draws++) % limit); }

static bd_dim plain(int64_t size) { return (bd_dim){BD_FIXED, size, 1, 1}; }

static bd_dim some_dim(maker *m) {
  const int unit = draw(m, 4) ? 1 : 2, blocks = draw(m, 6) ? 1 : 2;
  return (bd_dim){BD_FIXED, (1 + draw(m, 8 / unit / blocks)) * unit * blocks, unit, blocks};
}

static int64_t elements_of(const bd_value_info *form) {
  int64_t elements = 1;
  for (int d = 0; d < form->dims; d++) elements *= form->shape[d].size;
  return elements;
}

void fill_share(const bd_value_info *value, const bd_tensor *share, const bd_mesh *mesh, void *out) {
  for (int64_t i = 0; i < bd_elements(share); i++) {
    int64_t whole_index = 0, rest = i, stride = 1;
    for (int d = value->dims - 1; d >= 0; rest /= share->shape[d], stride *= value->shape[d--].size) {
      const int64_t blocks = value->shape[d].blocks, at = rest % share->shape[d], own = share->shape[d] / blocks;
      whole_index += stride * (at / own * (value->shape[d].size / blocks) + share->origin[d] + at % own);
    }
    const uint64_t bits = bd_random_bits(bd_random_seed(value->name), whole_index);
    float number = (float)(bits % 2001) / 1000 - 1;
    for (bd_axis axis = 0; axis < BD_AXES; axis++)
      if (value->placement[axis] == BD_P) number = mesh->index[axis] ? -0.5f : number + 0.5f * (mesh->size[axis] - 1);
    if (value->dtype == BD_I32) ((int32_t *)out)[i] = (int32_t)(bits % TABLE_ROWS);
    if (value->dtype == BD_F32) ((float *)out)[i] = number;
  }
}

static bd_status make_weight(const bd_value_info *weight, const bd_tensor *share, bd_weight_reader reader, void *out) {
  (void)reader;
  if (out) fill_share(weight, share, weight->recipe.context, out);
  return BD_OK;
}

static bd_value named(maker *m, bd_value_info form) {
  if (bd_arena_printf(&m->graph->names, &form.name, "v%d", bd_value_count(m->graph)) != BD_OK) return 0;
  return bd_add_value(m->graph, form);
}

static bd_value source(maker *m, bd_value_info form, bool is_weight) {
  form.role = is_weight ? BD_WEIGHT_VALUE : BD_INPUT_VALUE;
  form.recipe = (bd_recipe){make_weight, .context = m->mesh};
  const int ranks = m->mesh->size[BD_DATA_AXIS] * m->mesh->size[BD_TENSOR_AXIS];
  for (bd_axis axis = 0; axis < BD_AXES; axis++) {
    const bd_sbp placement = draw(m, BD_S0 + form.dims);
    bool allowed = placement != BD_P || (!is_weight && form.dtype == BD_F32);
    for (int d = 0; d < form.dims && is_weight; d++)
      if (d == bd_split_dim(placement))
        allowed = form.shape[d].size >= ranks * form.shape[d].unit * form.shape[d].blocks;
    form.placement[axis] = allowed ? placement : BD_B;
  }
  return named(m, form);
}

static bd_value_info form_of(const maker *m, bd_value value) {
  const bd_value_info *info = bd_info(m->graph, value);
  bd_value_info form = {.dims = info->dims};
  memcpy(form.shape, info->shape, sizeof form.shape);
  return form;
}

static bd_value_info matrix(bd_dim rows, bd_dim columns) {
  return (bd_value_info){.dims = 2, .shape = {rows, columns}};
}

static bd_value vector_for(maker *m, const bd_value_info *x) {
  return source(m, (bd_value_info){.dims = 1, .shape = {x->shape[x->dims - 1]}}, true);
}

static bd_value broadcast_for(maker *m, bd_value_info form, bool is_weight) {
  const int dropped = draw(m, form.dims);
  form.dims -= dropped;
  for (int d = 0; d < form.dims; d++) form.shape[d] = draw(m, 3) ? form.shape[d + dropped] : plain(1);
  return source(m, form, is_weight);
}

static void reshape(maker *m, bd_value_info *out) {
  const int d = draw(m, out->dims);
  if (draw(m, 2) && d + 1 < out->dims && out->dims > 2) {
    const bool keeps_units = draw(m, 2);
    const bd_dim first = out->shape[d];
    const int64_t inner = out->shape[d + 1].size;
    out->shape[d] = keeps_units ? (bd_dim){BD_FIXED, first.size * inner, first.unit * inner, first.blocks}
                                : plain(first.size * inner);
    for (int i = d + 1; i + 1 < out->dims; i++) out->shape[i] = out->shape[i + 1];
    out->dims--;
  } else if (out->dims < BD_MAX_DIMS - 1) {
    const int64_t size = out->shape[d].size, factor = size % 2 ? size % 3 ? 1 : 3 : 2;
    for (int i = out->dims++; i > d; i--) out->shape[i] = out->shape[i - 1];
    const bool factor_first = draw(m, 2);
    out->shape[d + !factor_first] = plain(factor);
    out->shape[d + factor_first] = plain(size / factor);
  }
}

static void transpose(maker *m, const bd_value_info *x, bd_node *node, bd_value_info *out) {
  int *order = node->attributes.order;
  for (int d = 0; d < x->dims; d++) {
    const int other = draw(m, d + 1);
    order[d] = order[other];
    order[other] = d;
  }
  for (int d = 0; d < x->dims; d++) out->shape[d] = x->shape[order[d]];
}

static void attention(maker *m, bd_node *node, bd_value_info *out) {
  const bd_dim batch = plain(1 + draw(m, 3)), length = plain(1 + draw(m, 5));
  const int heads = 1 + draw(m, 5), size = 4;
  const bool interleaved = draw(m, 2);
  const bd_dim width = {BD_FIXED, 3 * heads * size, interleaved ? 3 * size : size, interleaved ? 1 : 3};
  node->attributes = (bd_attributes){.interleaved = interleaved,
                                     .head_size = size,
                                     .group = 1,
                                     .reach_back = 9,
                                     .reach_ahead = 9,
                                     .score_scale = 0.5f,
                                     .longest = length.size};
  node->in[BD_X] = source(m, (bd_value_info){.dims = 3, .shape = {batch, length, width}}, false);
  bd_value_info mask = {.dims = 4, .shape = {batch, plain(heads), length, length}};
  for (int d = 0; d < 3; d++) mask.shape[d] = draw(m, 2) ? mask.shape[d] : plain(1);
  if (draw(m, 3)) node->in[BD_SCORE_MASK] = source(m, mask, false);
  *out = (bd_value_info){.dims = 3, .shape = {batch, length, {BD_FIXED, heads * size, size, 1}}};
}

static void choose_operands(maker *m, const bd_value_info *x, bd_node *node, bd_value_info *out) {
  const int last = x->dims - 1;
  switch (node->op) {
    case BD_OP_GATHER:
      node->in[BD_X] = source(m, matrix(plain(TABLE_ROWS), x->shape[last]), true);
      bd_value_info ids = *x;
      ids.dtype = BD_I32, ids.dims--;
      node->in[BD_X_ROWS] = source(m, ids, false);
      break;
    case BD_OP_ADD: node->in[BD_Y] = source(m, *x, draw(m, 2)); break;
    case BD_OP_BIAS: node->in[BD_BIAS] = vector_for(m, x); break;
    case BD_OP_ACTIVATION: node->attributes.activation = BD_TANH; break;
    case BD_OP_LAYER_NORM:
      node->in[BD_GAMMA] = vector_for(m, x);
      node->in[BD_BETA] = vector_for(m, x);
      break;
    case BD_OP_LINEAR:
      out->shape[last] = some_dim(m);
      node->in[BD_WEIGHT] = source(m, matrix(out->shape[last], x->shape[last]), true);
      break;
    case BD_OP_MATMUL:
      out->shape[last] = some_dim(m);
      bd_value_info y = *out;
      y.shape[last - 1] = x->shape[last];
      node->in[BD_Y] = source(m, y, draw(m, 2));
      break;
    case BD_OP_AFFINE:
      node->in[BD_Y] = broadcast_for(m, *x, draw(m, 2));
      node->in[BD_Z] = broadcast_for(m, *x, draw(m, 2));
      break;
    case BD_OP_STANDARDIZE:
      node->attributes.reduced = 1 + draw(m, (1 << x->dims) - 1);
      node->attributes.rms = draw(m, 2);
      node->in[BD_GAMMA] = broadcast_for(m, *x, true);
      break;
    case BD_OP_SLICE:
      node->attributes.dim = draw(m, x->dims);
      node->attributes.begin = draw(m, x->shape[node->attributes.dim].size);
      out->shape[node->attributes.dim] =
          plain(1 + draw(m, x->shape[node->attributes.dim].size - node->attributes.begin));
      break;
    case BD_OP_PLACE:
      for (bd_axis axis = 0; axis < BD_AXES; axis++) out->placement[axis] = draw(m, BD_S0 + x->dims + 1) + BD_ANY;
      break;
    case BD_OP_TRANSPOSE: transpose(m, x, node, out); break;
    case BD_OP_RESHAPE: reshape(m, out); break;
    case BD_OP_ATTENTION: attention(m, node, out); break;
    default: break;
  }
}

static void add_random_node(maker *m) {
  static const bd_op ops[] = {BD_OP_GATHER,     BD_OP_ADD,         BD_OP_ADD,     BD_OP_BIAS,     BD_OP_ACTIVATION,
                              BD_OP_LAYER_NORM, BD_OP_LINEAR,      BD_OP_LINEAR,  BD_OP_MATMUL,   BD_OP_AFFINE,
                              BD_OP_SOFTMAX,    BD_OP_STANDARDIZE, BD_OP_SLICE,   BD_OP_PLACE,    BD_OP_PLACE,
                              BD_OP_TRANSPOSE,  BD_OP_RESHAPE,     BD_OP_RESHAPE, BD_OP_ATTENTION};
  bd_node node = {ops[draw(m, BD_COUNT(ops))], .attributes = {.epsilon = 0.1f, .score_scale = 0.5f}};
  const int stage = draw(m, 60);
  node.stage = draw(m, 4) ? BD_FOLLOW_INPUTS : stage % m->mesh->stages;
  node.in[BD_X] = m->made[draw(m, 4) ? m->count - 1 : draw(m, m->count)];
  const bd_value_info x = form_of(m, node.in[BD_X]);
  if (x.dims < 2) return; /* The graph has failed. */
  bd_value_info out = x;
  choose_operands(m, &x, &node, &out);
  if (elements_of(&out) > MOST_ELEMENTS) return;
  m->made[m->count++] = node.out[0] = named(m, out);
  bd_add_node(m->graph, node);
}

void random_graph(bd_graph *graph, uint64_t seed, const bd_mesh *mesh) {
  maker m = {graph, mesh, .seed = seed};
  bd_value_info first = {.dims = 2 + draw(&m, 3)};
  for (int d = 0; d < first.dims; d++) first.shape[d] = some_dim(&m);
  m.made[m.count++] = source(&m, first, false);
  for (int i = 0; i < NODES; i++) add_random_node(&m);
  for (graph->result_count = 0; graph->result_count < RESULTS; graph->result_count++) {
    const bd_value value = m.made[graph->result_count ? draw(&m, m.count) : m.count - 1];
    graph->results[graph->result_count] = named(&m, form_of(&m, value));
    bd_add_node(graph, (bd_node){BD_OP_PLACE, mesh->stages - 1, .in[BD_X] = value,
                                 .out = {graph->results[graph->result_count]}});
  }
}
