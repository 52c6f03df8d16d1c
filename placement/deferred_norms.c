/* Takes the pass over memory out of  norm(residual + product).  First the product adds the residual itself, and notes
 * each row's moments. Then, if only products read the norm, they take that sum and its moments, and the norm goes. */
#include "base/e4m3.h"
#include "placement/folding.h"
#include "placement/passes.h"
#include "placement/rewriter.h"

static bool is_weight_or_absent(const bd_rewriter *r, bd_value value) {
  return !value || bd_info(r->graph, value)->role == BD_WEIGHT_VALUE;
}

static bool is_e4m3(const bd_rewriter *r, bd_value value) { return bd_info(r->graph, value)->dtype == BD_E4M3; }

static bool is_norm_of_two_terms(const bd_rewriter *r, const bd_node *node) {
  const bd_value *in = node->in;
  if (node->op != BD_OP_LAYER_NORM || node->attributes.rms || (node->out[1] && !is_e4m3(r, node->out[1]))) return false;
  return in[BD_Y] && !in[BD_Z] && !in[BD_X_ROWS] && !in[BD_Y_ROWS] && is_weight_or_absent(r, in[BD_BIAS]);
}

static bd_status add_moments(bd_graph *graph, bd_value sum, bd_value *out) {
  bd_value_info moments = *bd_info(graph, sum);
  bd_dim *width = &moments.shape[moments.dims - 1];
  *width = bd_fixed(2 * bd_ceil_div(width->size, BD_MOMENT_COLUMNS));
  moments.dtype = BD_F32;
  BD_CHECK(bd_arena_printf(&graph->names, &moments.name, "%s, moments", moments.name));
  *out = bd_add_value(graph, moments);
  return graph->status;
}

/* For the fp8 GEMMs that read the norm. Kernels write it even where none does, since a choice would cost registers. */
static bd_status add_e4m3_copy(bd_graph *graph, bd_node *sum) {
  bd_value_info copy = *bd_info(graph, sum->out[0]);
  copy.dtype = BD_E4M3;
  copy.fixed_scale = BD_E4M3_SUM_SCALE;
  sum->out[2] = bd_add_value(graph, copy);
  return graph->status;
}

/* Gives the product that has taken over the sum, or NULL. The later term is the one that can see the other. */
static bd_status move_sum_into_product(const bd_rewriter *r, bd_node *norm, bd_node **out) {
  *out = NULL;
  if (!is_norm_of_two_terms(r, norm)) return BD_OK;
  bd_node *x = bd_producer_of(r, norm->in[BD_X]), *y = bd_producer_of(r, norm->in[BD_Y]);
  bd_node *product = !x || (y && y > x) ? y : x;
  if (!product || product->op != BD_OP_LINEAR || product->fused || !bd_has_one_reader(r, product->out[0])) return BD_OK;

  bd_node merged = *product;
  merged.in[BD_RESIDUAL] = norm->in[product == x ? BD_Y : BD_X];
  merged.in[BD_BIAS] = norm->in[BD_BIAS];
  merged.fused = bd_op_bit(BD_OP_LINEAR) | (norm->fused & (bd_op_bit(BD_OP_ADD) | bd_op_bit(BD_OP_BIAS)));
  BD_CHECK(add_moments(r->graph, product->out[0], &merged.out[1]));
  if (product->attributes.precision == BD_FP8) BD_CHECK(add_e4m3_copy(r->graph, &merged));
  if (!bd_accepted(r, &merged)) return BD_OK;
  *product = merged;
  norm->in[BD_X] = product->out[0];
  norm->in[BD_Y] = norm->in[BD_BIAS] = 0;
  norm->fused = norm->fused & bd_op_bit(BD_OP_CAST) ? bd_op_bit(BD_OP_LAYER_NORM) | bd_op_bit(BD_OP_CAST) : 0;
  *out = product;
  return BD_OK;
}

/* Where a product reads a norm that it could apply itself. */
static bd_slot normed_slot(const bd_node *product) { return product->in[BD_RESIDUAL] ? BD_RESIDUAL : BD_X; }

static int reads_of_norm(const bd_node *reader, const bd_node *norm) {
  return bd_reads_of(reader, norm->out[0]) + bd_reads_of(reader, norm->out[1]);
}

/* The reader as it would be if it applied the norm itself, but for its weights. */
static bd_node applying(const bd_rewriter *r, const bd_node *norm, const bd_node *sum, bd_node reader) {
  const bd_slot slot = normed_slot(&reader);
  reader.in[slot] = sum->out[is_e4m3(r, reader.in[slot]) ? 2 : 0];
  reader.in[BD_MOMENTS] = sum->out[1];
  if (slot == BD_RESIDUAL) reader.in[BD_GAMMA] = norm->in[BD_GAMMA];
  reader.attributes.epsilon = norm->attributes.epsilon;
  return reader;
}

static bool can_defer(const bd_rewriter *r, const bd_node *norm, const bd_node *sum) {
  if (bd_is_result(r->graph, norm->out[0])) return false;
  if (!is_weight_or_absent(r, norm->in[BD_GAMMA]) || !is_weight_or_absent(r, norm->in[BD_BETA])) return false;
  for (const bd_node *reader = norm; reader < bd_nodes_end(r); reader++) {
    if (!reads_of_norm(reader, norm)) continue;
    if (reader->op != BD_OP_LINEAR || reads_of_norm(reader, norm) > 1) return false;
    if (bd_producer_of(r, reader->in[normed_slot(reader)]) != norm) return false;
    if (!is_weight_or_absent(r, reader->in[BD_WEIGHT]) || !is_weight_or_absent(r, reader->in[BD_BIAS])) return false;
    const bd_node changed = applying(r, norm, sum, *reader);
    if (!changed.in[normed_slot(reader)] || !bd_accepted(r, &changed)) return false;
  }
  return true;
}

static bd_status defer(const bd_rewriter *r, bd_node *norm, bd_node *sum) {
  for (bd_node *reader = norm; reader < bd_nodes_end(r); reader++) {
    if (!reads_of_norm(reader, norm)) continue;
    *reader = applying(r, norm, sum, *reader);
    BD_CHECK((reader->in[BD_RESIDUAL] ? bd_fold_norm_of_residual : bd_fold_norm_of_x)(r->graph, r->mesh, norm, reader));
  }
  sum->fused |= bd_op_bit(BD_OP_LAYER_NORM);
  bd_remove_node(r, norm);
  return BD_OK;
}

bd_status bd_defer_norms(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend) {
  if (!bd_may_fuse_epilogues(graph, backend)) return BD_OK;
  const bd_rewriter r = {graph, mesh, bounds, backend};
  /* From the last, since a norm can go only after the next has handed its residual to a product. */
  for (int i = bd_node_count(graph) - 1; i >= 0; i--) {
    bd_node *norm = bd_nodes(graph) + i, *sum;
    BD_CHECK(move_sum_into_product(&r, norm, &sum));
    if (sum && can_defer(&r, norm, sum)) BD_CHECK(defer(&r, norm, sum));
  }
  return BD_OK;
}
