/* A row's own scale is known only once the whole row is. With a fixed one, a GEMM or attention can write e4m3 itself.
 */
#include "base/e4m3.h"
#include "placement/passes.h"
#include "placement/rewriter.h"

/* Such a model's activations can pass any fixed scale. */
static bool is_pre_norm(const bd_rewriter *r) {
  for (const bd_node *node = bd_nodes(r->graph); node < bd_nodes_end(r); node++)
    if (node->attributes.keeps_sum) return true;
  return false;
}

static bool move_cast_into_attention(const bd_rewriter *r, bd_node *cast, bd_node *attention) {
  bd_node merged = *attention;
  merged.out[0] = cast->out[0];
  merged.fused |= bd_op_bit(BD_OP_ATTENTION) | bd_op_bit(BD_OP_CAST);
  if (!bd_has_one_reader(r, attention->out[0]) || !bd_accepted(r, &merged)) return false;
  *attention = merged;
  bd_remove_node(r, cast);
  return true;
}

/* Only for a GEMM or attention: after a norm or a collective, a pass over whole rows quantises anyway. */
static bool let_maker_quantise(const bd_rewriter *r, bd_node *maker) {
  if (maker->op == BD_OP_LINEAR) return bd_accepted(r, maker);
  bd_node *source = maker->op == BD_OP_CAST ? bd_producer_of(r, maker->in[BD_X]) : NULL;
  if (!source || source->op != BD_OP_ATTENTION) return false;
  return move_cast_into_attention(r, maker, source) || bd_accepted(r, maker);
}

static void fix_scale_of_x(const bd_rewriter *r, const bd_node *gemm) {
  bd_value_info *x = bd_info(r->graph, gemm->in[BD_X]);
  bd_node *maker = bd_producer_of(r, gemm->in[BD_X]);
  if (!maker || x->fixed_scale != 0 || !bd_has_one_reader(r, gemm->in[BD_X])) return;
  x->fixed_scale = BD_E4M3_ACTIVATION_SCALE;
  if (!bd_accepted(r, gemm) || !let_maker_quantise(r, maker)) x->fixed_scale = 0;
}

void bd_fix_scales(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend) {
  const bd_rewriter r = {graph, mesh, bounds, backend};
  if (!bd_may_fuse_epilogues(graph, backend) || is_pre_norm(&r)) return;
  for (int i = bd_node_count(graph) - 1; i >= 0; i--) {
    const bd_node *node = bd_nodes(graph) + i;
    if (node->op == BD_OP_LINEAR && node->attributes.precision == BD_FP8) fix_scale_of_x(&r, node);
  }
}

bool bd_has_fixed_scales(const bd_graph *graph) {
  for (const bd_node *node = bd_nodes(graph); node < bd_nodes(graph) + bd_node_count(graph); node++)
    if (bd_info(graph, node->in[BD_X])->fixed_scale != 0) return true;
  return false;
}
