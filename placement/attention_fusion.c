/* Finds attention that is written out in primitive operations, and puts the one fused operation in its place.
 *
 * Spellings are not listed. The elements of a candidate for QKV are taken to lie in one of the two layouts, and that
 * order is followed through every reshape, transpose and slice. It is attention if each product meets the order that
 * the formula needs. */
#include <math.h>

#include "placement/builder.h"
#include "placement/element_order.h"
#include "placement/passes.h"

enum { QUERY, KEY, VALUE, MERGED, SCORES, PATHS, LONGEST_PATH = 16 };

/* Nodes of which each reads the next one's result or, for MERGED, the previous one's. */
typedef struct {
  const bd_node *nodes[LONGEST_PATH];
  int count;
} path;

typedef struct {
  const bd_graph *graph;
  const bd_node *mix; /* weights times values */
  path paths[PATHS];  /* SCORES runs from `mix` to the product of queries and keys, and has both */
  bd_value qkv, mask, masked;
  bd_extents extents;
  bd_qkv_layout layout;
  bd_shape mask_shape;
  float scale;
} candidate;

static bd_shape shape_of(const candidate *c, bd_value value) { return bd_shape_in(bd_info(c->graph, value)); }

static const bd_node *producer(const bd_graph *graph, bd_value value) {
  for (int i = bd_node_count(graph) - 1; i >= 0; i--)
    if (bd_nodes(graph)[i].out[0] == value) return &bd_nodes(graph)[i];
  return NULL;
}

static bool reads(const bd_node *node, bd_value value) {
  for (int slot = 0; slot < BD_SLOTS; slot++)
    if (node->in[slot] == value) return true;
  return false;
}

static const bd_node *only_reader(const bd_graph *graph, bd_value value) {
  const bd_node *reader = NULL;
  int count = 0;
  for (const bd_node *node = bd_nodes(graph); node < bd_nodes(graph) + bd_node_count(graph); node++)
    if (reads(node, value)) reader = node, count++;
  return count == 1 ? reader : NULL;
}

static bd_dtype operand_type(const candidate *c) { return bd_info(c->graph, c->mix->in[BD_X])->dtype; }

/* A node joins only if it is on the same stage, and rounds no more than the fused operation does. */
static bool extend(const candidate *c, path *p, const bd_node *node) {
  if (!node || p->count == LONGEST_PATH || node->stage != c->mix->stage) return false;
  const bd_dtype dtype = bd_info(c->graph, node->out[0])->dtype;
  if (dtype != BD_F32 && dtype != operand_type(c)) return false;
  p->nodes[p->count++] = node;
  return true;
}

static bool is_scale(const bd_node *node) { return node->op == BD_OP_AFFINE && !node->in[BD_Y] && !node->in[BD_Z]; }

static bool rearranges(const bd_node *node) {
  return node->op == BD_OP_RESHAPE || node->op == BD_OP_TRANSPOSE || node->op == BD_OP_CAST;
}

static bool keeps_rows(const candidate *c, const bd_node *node) {
  if (node->op != BD_OP_RESHAPE) return node->op == BD_OP_CAST;
  const bd_shape from = shape_of(c, node->in[BD_X]), to = shape_of(c, node->out[0]);
  return from.dims >= 2 && to.dims >= 2 && bd_last_dim(from).size == bd_last_dim(to).size &&
         from.dim[from.dims - 2].size == to.dim[to.dims - 2].size;
}

/* Adds the nodes before `value` that change no row or, if `scales`, only scale it. Gives the node before those. */
static const bd_node *skip_back(candidate *c, bd_value value, bool scales) {
  const bd_node *node = producer(c->graph, value);
  while (node && (keeps_rows(c, node) || (scales && is_scale(node))) && extend(c, &c->paths[SCORES], node)) {
    if (is_scale(node)) c->scale *= node->attributes.score_scale;
    node = producer(c->graph, node->in[BD_X]);
  }
  return node;
}

static bool take(candidate *c, const bd_node *node, bd_op op) {
  return node && node->op == op && extend(c, &c->paths[SCORES], node);
}

/* softmax(scale * product + mask). In a sum of equal shapes, the scores are in `scores_slot`. */
static bool trace_scores(candidate *c, bd_slot scores_slot) {
  const bd_node *node = take(c, c->mix, BD_OP_MATMUL) ? skip_back(c, c->mix->in[BD_X], false) : NULL;
  if (!node || !take(c, node, BD_OP_SOFTMAX)) return false;
  node = skip_back(c, node->in[BD_X], false);
  if (!node) return false;
  bd_value scores = node->out[0];
  const bool adds = node->op == BD_OP_AFFINE && node->in[BD_Z] && !node->in[BD_Y] && node->attributes.score_scale == 1;
  if ((adds || node->op == BD_OP_ADD) && take(c, node, node->op)) {
    c->masked = node->out[0];
    c->mask = node->in[adds ? BD_Z : scores_slot == BD_X ? BD_Y : BD_X];
    scores = node->in[adds ? BD_X : scores_slot];
  }
  return take(c, skip_back(c, scores, true), BD_OP_MATMUL);
}

/* As far back as `value` is only rearranged, sliced or scaled. */
static void trace_operand(candidate *c, int which, bd_value value) {
  const bd_node *node = producer(c->graph, value);
  while (node && (rearranges(node) || is_scale(node) || node->op == BD_OP_SLICE) && extend(c, &c->paths[which], node))
    node = producer(c->graph, node->in[BD_X]);
}

static void trace_result(candidate *c) {
  const bd_node *node = only_reader(c->graph, c->mix->out[0]);
  while (node && rearranges(node) && extend(c, &c->paths[MERGED], node)) node = only_reader(c->graph, node->out[0]);
}

/* Cuts the path off at QKV. From there it must pick its own third, and bring that into the products' order. */
static bool follow_operand(candidate *c, int which) {
  path *p = &c->paths[which];
  while (p->count && p->nodes[p->count - 1]->in[BD_X] != c->qkv) p->count--;
  bd_element_order order = bd_order_of(c->layout == BD_QKV_INTERLEAVED ? "blhts" : "blths", &c->extents);
  int third = -1;
  for (int i = p->count - 1; i >= 0; i--) {
    const bd_node *node = p->nodes[i];
    if (is_scale(node) && which == VALUE) return false;
    if (is_scale(node)) c->scale *= node->attributes.score_scale;
    if (!bd_follow_order(&order, c->graph, node, &third)) return false;
  }
  return third == which && bd_is_order(&order, which == KEY ? "bhsl" : "bhls");
}

/* Cuts the path off after its last value that has the heads side by side again. */
static bool follow_result(candidate *c) {
  path *p = &c->paths[MERGED];
  bd_element_order order = bd_order_of("bhls", &c->extents);
  int merged_after = bd_is_order(&order, "blhs") ? 0 : -1;
  for (int i = 0; i < p->count && bd_follow_order(&order, c->graph, p->nodes[i], NULL); i++)
    if (bd_is_order(&order, "blhs")) merged_after = i + 1;
  p->count = merged_after;
  return merged_after >= 0;
}

/* The mask must have or lack the batch as a whole, and so the heads, however the scores divide them into dimensions. */
static bool fit_mask(candidate *c) {
  const bd_shape mask = shape_of(c, c->mask), scores = shape_of(c, c->masked);
  const int64_t batch = c->extents.batch;
  int64_t kept[2] = {1, 1}, before = 1;
  for (int d = 0; d < scores.dims - 2; before *= scores.dim[d++].size) {
    const int own = d - (scores.dims - mask.dims);
    if (own < 0 || mask.dim[own].size == 1) continue;
    const int64_t size = scores.dim[d].size, of_batch = before < batch ? bd_min(batch / before, size) : 1;
    if (size % of_batch || (before < batch && batch % before)) return false;
    kept[0] *= of_batch;
    kept[1] *= size / of_batch;
  }
  c->mask_shape = BD_SHAPE(kept[0], kept[1], mask.dims > 1 ? mask.dim[mask.dims - 2].size : 1, c->extents.length);
  return bd_last_dim(mask).size == c->extents.length && (kept[0] == 1 || kept[0] == batch) &&
         (kept[1] == 1 || kept[1] == c->extents.heads);
}

static bool contains(const candidate *c, const bd_node *node) {
  for (const path *p = c->paths; p < c->paths + PATHS; p++)
    for (int i = 0; i < p->count; i++)
      if (p->nodes[i] == node) return true;
  return false;
}

static const bd_node *last_node(const candidate *c) {
  return c->paths[MERGED].count ? c->paths[MERGED].nodes[c->paths[MERGED].count - 1] : c->mix;
}

static bool is_self_contained(const candidate *c) {
  const bd_node *const begin = bd_nodes(c->graph), *const end = begin + bd_node_count(c->graph);
  for (const bd_node *inner = begin; inner < last_node(c); inner++) {
    if (!contains(c, inner)) continue;
    if (inner->out[0] == c->mask || bd_is_result(c->graph, inner->out[0])) return false;
    for (const bd_node *node = inner; node < end; node++)
      if (reads(node, inner->out[0]) && !contains(c, node)) return false;
  }
  return true;
}

static bool holds(candidate *c) {
  const bd_shape qkv = shape_of(c, c->qkv);
  const bd_extents *e = &c->extents;
  return bd_volume(qkv, 0, qkv.dims) == 3 * e->batch * e->heads * e->length * e->size && follow_operand(c, QUERY) &&
         follow_operand(c, KEY) && follow_operand(c, VALUE) && follow_result(c) && (!c->mask || fit_mask(c)) &&
         c->scale > 0 && isfinite(c->scale) && is_self_contained(c);
}

/* Tries each value on the queries' path as QKV, the earliest first, with each layout and number of heads. */
static bool find_reading(candidate *c, bd_shape queries) {
  const int64_t matrices = bd_volume(queries, 0, queries.dims - 2);
  for (int i = c->paths[QUERY].count - 1; i >= 0; i--)
    for (int64_t heads = 1; heads <= matrices; heads++)
      for (bd_qkv_layout layout = 0; layout <= BD_QKV_INTERLEAVED && matrices % heads == 0; layout++) {
        candidate tried = *c;
        tried.qkv = c->paths[QUERY].nodes[i]->in[BD_X];
        tried.layout = layout;
        tried.extents =
            (bd_extents){matrices / heads, queries.dim[queries.dims - 2].size, heads, bd_last_dim(queries).size};
        if (!holds(&tried)) continue;
        *c = tried;
        return true;
      }
  return false;
}

static bool match(candidate *c, bd_slot scores_slot) {
  if (!trace_scores(c, scores_slot)) return false;
  const bd_node *product = c->paths[SCORES].nodes[c->paths[SCORES].count - 1];
  if (bd_info(c->graph, product->in[BD_X])->dtype != operand_type(c)) return false;
  const bd_shape queries = shape_of(c, product->in[BD_X]), values = shape_of(c, c->mix->in[BD_Y]);
  const int64_t length = queries.dim[queries.dims - 2].size;
  if (bd_last_dim(shape_of(c, product->out[0])).size != length || bd_last_dim(values).size != bd_last_dim(queries).size)
    return false;
  trace_operand(c, QUERY, product->in[BD_X]);
  trace_operand(c, KEY, product->in[BD_Y]);
  trace_operand(c, VALUE, c->mix->in[BD_Y]);
  trace_result(c);
  return find_reading(c, queries);
}

/* Appends the fused form, which gives the pattern's own last value. False if the back end has no kernel for it. */
static bool append_fused(bd_graph *graph, const candidate *c, const bd_backend *backend) {
  const bd_extents *e = &c->extents;
  const bd_value tag = graph->tag << BD_INDEX_BITS, result = last_node(c)->out[0];
  const bd_scope s = bd_on_stage(bd_root_scope(graph, operand_type(c)), c->mix->stage);
  bd_value x = bd_reshape(s, bd_cast(s, tag | c->qkv, s.operand), BD_SHAPE(e->batch, e->length, -1));
  const bd_value mask = c->mask ? bd_reshape(s, tag | c->mask, c->mask_shape) : 0;
  x = bd_self_attention(s, x, mask, e->heads, c->scale, c->layout);
  if (!x) return false;
  const bd_mesh alone = bd_mesh_of(1, 0, 1, 1);
  const bd_call call = bd_local_call(graph, &bd_nodes(graph)[bd_node_count(graph) - 1], &alone, &(bd_sizes){0});
  x = bd_cast(s, x, bd_info(graph, result)->dtype);
  bd_emit_node(s, (bd_node){BD_OP_RESHAPE, .in[BD_X] = x, .out = {result}});
  const bd_kernel *kernel = &backend->kernels[BD_OP_ATTENTION];
  return !kernel->accepts || kernel->accepts(&call);
}

/* Builds the list of nodes anew, and keeps the old one if that fails. */
static bool replace(bd_graph *graph, const candidate *c, const bd_backend *backend) {
  bd_graph old = {.nodes = graph->nodes};
  graph->nodes = (bd_buffer){0};
  bool is_done = false;
  for (const bd_node *node = bd_nodes(&old); node < bd_nodes(&old) + bd_node_count(&old); node++) {
    if (node == last_node(c)) is_done = append_fused(graph, c, backend);
    if (!contains(c, node)) bd_add_node(graph, *node);
  }
  bd_buffer_free(is_done ? &old.nodes : &graph->nodes);
  if (!is_done) graph->nodes = old.nodes;
  return is_done;
}

bd_status bd_fuse_attention(bd_graph *graph, const bd_backend *backend) {
  for (int i = 0; i < bd_node_count(graph) && graph->status == BD_OK && !backend->plain_only; i++)
    for (int term = 0; term < 2; term++) {
      candidate c = {graph, &bd_nodes(graph)[i], .scale = 1};
      if (match(&c, bd_terms[term]) && replace(graph, &c, backend)) i = 0; /* The nodes have moved. */
    }
  return graph->status;
}
