#include "placement/passes.h"
#include "placement/rewriter.h"

/* Gives the one node that does the work of both, if there is one. `second` reads `first`'s result in `slot`. */
typedef bool merge_function(bd_node *merged, const bd_node *first, const bd_node *second, bd_slot slot);

static bool is_plain_term(const bd_node *node, bd_slot slot) {
  return bd_term_in(slot) >= 0 && !node->in[bd_term_rows[bd_term_in(slot)]];
}

static bool absorb_add(bd_node *merged, const bd_node *add, const bd_node *sum, bd_slot slot) {
  *merged = *sum;
  merged->in[slot] = add->in[BD_X];
  for (int t = 0; t < BD_TERMS; t++) {
    if (merged->in[bd_terms[t]]) continue;
    merged->in[bd_terms[t]] = add->in[BD_Y];
    return is_plain_term(sum, slot) && !add->fused;
  }
  return false;
}

static bool absorb_bias(bd_node *merged, const bd_node *bias, const bd_node *sum, bd_slot slot) {
  *merged = *sum;
  merged->in[slot] = bias->in[BD_X];
  merged->in[BD_BIAS] = bias->in[BD_BIAS];
  return is_plain_term(sum, slot) && !sum->in[BD_BIAS];
}

static bool absorb_gather(bd_node *merged, const bd_node *gather, const bd_node *sum, bd_slot slot) {
  if (!is_plain_term(sum, slot)) return false;
  *merged = *sum;
  merged->in[slot] = gather->in[BD_X];
  merged->in[bd_term_rows[bd_term_in(slot)]] = gather->in[BD_X_ROWS];
  return true;
}

static bool absorb_logits(bd_node *merged, const bd_node *linear, const bd_node *head, bd_slot slot) {
  *merged = *head;
  merged->in[slot] = linear->in[BD_X];
  merged->in[BD_WEIGHT] = linear->in[BD_WEIGHT];
  merged->in[BD_BIAS] = linear->in[BD_BIAS];
  return linear->attributes.activation == BD_IDENTITY && linear->attributes.precision != BD_FP8 && !head->in[BD_WEIGHT];
}

/* An epilogue leaves the first node as it is, but for where its result goes. */
static bool end_with_cast(bd_node *merged, const bd_node *first, const bd_node *last, bd_slot slot) {
  *merged = *first;
  merged->out[0] = last->out[0];
  return slot == BD_X && !last->fused && !first->out[1];
}

static bool end_with_bias(bd_node *merged, const bd_node *linear, const bd_node *bias, bd_slot slot) {
  if (!end_with_cast(merged, linear, bias, slot)) return false;
  merged->in[BD_BIAS] = bias->in[BD_BIAS];
  return !linear->fused;
}

static bool end_with_activation(bd_node *merged, const bd_node *linear, const bd_node *activation, bd_slot slot) {
  if (!end_with_cast(merged, linear, activation, slot)) return false;
  merged->attributes.activation = activation->attributes.activation;
  return linear->attributes.activation == BD_IDENTITY;
}

static bool end_with_gate(bd_node *merged, const bd_node *linear, const bd_node *gate, bd_slot slot) {
  if (!end_with_activation(merged, linear, gate, slot)) return false;
  merged->attributes.gated = true;
  return !linear->in[BD_RESIDUAL] && !linear->attributes.gated;
}

static bool end_with_residual(bd_node *merged, const bd_node *linear, const bd_node *sum, bd_slot slot) {
  *merged = *linear;
  merged->in[BD_RESIDUAL] = sum->in[slot == BD_X ? BD_Y : BD_X];
  merged->in[BD_BIAS] = sum->in[BD_BIAS];
  merged->out[0] = sum->out[0];
  return is_plain_term(sum, slot) && !sum->in[BD_Z] && !sum->in[BD_X_ROWS] && !sum->in[BD_Y_ROWS] && !linear->fused;
}

static bool end_with_normalize(bd_node *merged, const bd_node *pool, const bd_node *normalize, bd_slot slot) {
  if (!end_with_cast(merged, pool, normalize, slot)) return false;
  merged->attributes.normalize = true;
  return true;
}

static bool also_cast(bd_node *merged, const bd_node *first, const bd_node *cast, bd_slot slot) {
  *merged = *first;
  merged->out[1] = cast->out[0];
  return slot == BD_X && !first->out[1];
}

/* A pre-norm layer needs both the sum and its norm. */
static bool keep_sum(bd_node *merged, const bd_node *sum, const bd_node *norm, bd_slot slot) {
  *merged = *sum;
  merged->op = BD_OP_LAYER_NORM;
  merged->attributes = norm->attributes;
  merged->attributes.keeps_sum = true;
  merged->in[BD_GAMMA] = norm->in[BD_GAMMA];
  merged->in[BD_BETA] = norm->in[BD_BETA];
  merged->out[0] = norm->out[0];
  merged->out[1] = sum->out[0];
  const uint64_t only_a_cast = bd_op_bit(BD_OP_LAYER_NORM) | bd_op_bit(BD_OP_CAST);
  return slot == BD_X && !(norm->fused & ~only_a_cast) && !norm->out[1] && !sum->out[1];
}

typedef struct {
  bd_op first, second;
  merge_function *merge;
  bool keeps_result; /* the first node's result survives, so it may have other readers */
} pattern;

/* Earlier rows win. The norm comes first, so that a product's bias joins it whether or not a collective lies between.
 */
/* clang-format off */
static const pattern patterns[] = {
  {BD_OP_ADD,        BD_OP_LAYER_NORM, absorb_add,          false},
  {BD_OP_BIAS,       BD_OP_LAYER_NORM, absorb_bias,         false},
  {BD_OP_GATHER,     BD_OP_LAYER_NORM, absorb_gather,       false},
  {BD_OP_ADD,        BD_OP_ADD,        absorb_add,          false},
  {BD_OP_BIAS,       BD_OP_ADD,        absorb_bias,         false},
  {BD_OP_GATHER,     BD_OP_ADD,        absorb_gather,       false},
  {BD_OP_LINEAR,     BD_OP_BIAS,       end_with_bias,       false},
  {BD_OP_LINEAR,     BD_OP_ACTIVATION, end_with_activation, false},
  {BD_OP_BIAS,       BD_OP_ACTIVATION, absorb_bias,         false},
  {BD_OP_LINEAR,     BD_OP_TOP_K,      absorb_logits,       false},
  {BD_OP_LINEAR,     BD_OP_TERM_WEIGHTS, absorb_logits,     false},
  {BD_OP_POOL,       BD_OP_NORMALIZE,  end_with_normalize,  false},
  {BD_OP_LINEAR,     BD_OP_CAST,       end_with_cast,       false},
  {BD_OP_GATHER,     BD_OP_CAST,       end_with_cast,       false},
  {BD_OP_BIAS,       BD_OP_CAST,       end_with_cast,       false},
  {BD_OP_ACTIVATION, BD_OP_CAST,       end_with_cast,       false},
  {BD_OP_LAYER_NORM, BD_OP_CAST,       end_with_cast,       false},
  {BD_OP_LAYER_NORM, BD_OP_CAST,       also_cast,           true},
  {BD_OP_LINEAR,     BD_OP_GATE,       end_with_gate,       false},
  {BD_OP_LINEAR,     BD_OP_ADD,        end_with_residual,   false},
  {BD_OP_ADD,        BD_OP_LAYER_NORM, keep_sum,            true},
};
/* clang-format on */

/* Marks a node that has been merged away, until the list is closed up. */
#define MERGED_AWAY BD_OP_COUNT

typedef struct {
  bd_graph *graph;
  const bd_mesh *mesh;
  const bd_sizes *bounds;
  const bd_backend *backend;
  int *readers;        /* by value */
  bd_node **producers; /* by value */
} fuser;

static bool accepted(const fuser *f, const bd_node *node) {
  const bd_call call = bd_local_call(f->graph, node, f->mesh, f->bounds);
  return bd_backend_takes(f->backend, &call) &&
         (!bd_has_fused_epilogue(&call) || bd_may_fuse_epilogues(f->graph, f->backend));
}

/* Whether the merged node's inputs exist by the turn of `place`. */
static bool are_ready(const fuser *f, const bd_node *merged, const bd_node *place) {
  for (int slot = 0; slot < BD_SLOTS; slot++)
    if (merged->in[slot] && f->producers[merged->in[slot]] > place) return false;
  return true;
}

static bool try_merge(const fuser *f, const pattern *p, bd_node *second, bd_slot slot) {
  const bd_value between = second->in[slot];
  bd_node *first = f->producers[between], merged;
  if (!first || first->out[0] != between || first->op != p->first || second->op != p->second) return false;
  if (!p->keeps_result && f->readers[between] > 1) return false;
  if (!p->merge(&merged, first, second, slot)) return false;
  if (p->keeps_result && !are_ready(f, &merged, first)) return false;
  merged.fused = first->fused | second->fused | bd_op_bit(first->op) | bd_op_bit(second->op);
  if (!accepted(f, &merged)) return false;
  first->op = second->op = MERGED_AWAY;
  bd_node *place = p->keeps_result ? first : second;
  *place = merged;
  f->producers[merged.out[0]] = place;
  if (p->keeps_result) f->producers[merged.out[1]] = place;
  return true;
}

bd_status bd_fuse(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend) {
  if (backend->plain_only) return BD_OK;
  bd_status status = BD_OK;
  bd_arena arena = {0};
  fuser f = {.graph = graph, .mesh = mesh, .bounds = bounds, .backend = backend};
  BD_TRY(BD_NEW(&arena, f.readers, bd_value_count(graph)));
  BD_TRY(BD_NEW(&arena, f.producers, bd_value_count(graph)));
  bd_node *const begin = bd_nodes(graph), *const end = begin + bd_node_count(graph), *kept = begin;
  for (bd_node *node = begin; node < end; node++) {
    f.producers[node->out[0]] = node;
    for (int slot = 0; slot < BD_SLOTS; slot++) f.readers[node->in[slot]]++;
  }
  for (int i = 0; i < graph->result_count; i++) f.readers[graph->results[i]]++;

  for (const pattern *p = patterns; p < patterns + BD_COUNT(patterns); p++)
    for (bd_node *node = begin; node < end; node++)
      for (bd_slot slot = 0; slot < BD_SLOTS; slot++)
        while (try_merge(&f, p, node, slot)) continue;

  for (const bd_node *node = begin; node < end; node++)
    if (node->op != MERGED_AWAY) *kept++ = *node;
  graph->nodes.size = (kept - begin) * sizeof *kept;
done:
  bd_arena_free(&arena);
  return status;
}
