/* Operations on batches of packed tokens. */
#include <string.h>

#include "placement/builder.h"

static bd_dim dim_of(bd_scope s, bd_value value, int d) { return bd_shape_of(s, value).dim[d]; }

bd_value bd_rotary(bd_scope s, bd_value qkv, bd_value positions, bd_value table, bd_value query_norm, bd_value key_norm,
                   float epsilon) {
  const bd_dim all = dim_of(s, qkv, 1);
  bd_require(s, all.blocks >= 3 && all.unit % 2 == 0 && all.unit == dim_of(s, table, 1).size, bd_op_name(BD_OP_ROTARY),
             qkv, table);
  const bd_node node = {BD_OP_ROTARY,
                        .attributes = {.epsilon = epsilon, .head_size = all.unit, .group = all.blocks - 2},
                        .in = {[BD_X] = bd_cast(s, qkv, s.operand),
                               [BD_POSITIONS] = positions,
                               [BD_ANGLES] = table,
                               [BD_GAMMA] = query_norm,
                               [BD_BETA] = key_norm}};
  return bd_emit_like_x(s, node, s.operand);
}

bd_value bd_attention(bd_scope s, bd_value qkv, bd_value offsets, bd_value bias, bd_attention_form form) {
  const bd_dim all = dim_of(s, qkv, 1);
  bd_require(s, all.blocks >= 3, bd_op_name(BD_OP_ATTENTION), qkv, offsets);
  if (s.graph->status != BD_OK) return 0;
  const int group = all.blocks - 2;
  const bd_dim queries = bd_units(all.size / all.blocks / all.unit, group * all.unit);
  bd_require(s,
             !bias || (dim_of(s, bias, 0).size * all.unit == queries.size && dim_of(s, bias, 0).unit == group &&
                       dim_of(s, bias, 1).size == 2 * form.longest - 1),
             bd_op_name(BD_OP_ATTENTION), qkv, bias);
  const bd_node node = {BD_OP_ATTENTION,
                        .attributes = {.head_size = all.unit,
                                       .group = group,
                                       .reach_back = form.reach_back,
                                       .reach_ahead = form.reach_ahead,
                                       .score_scale = form.score_scale,
                                       .longest = form.longest},
                        .in = {[BD_X] = bd_cast(s, qkv, s.operand), [BD_BIAS] = bias, [BD_OFFSETS] = offsets}};
  return bd_emit(s, node, s.operand, BD_DIMS(dim_of(s, qkv, 0), queries));
}

bd_value bd_pool(bd_scope s, bd_value x, bd_value offsets, const bd_pooling *modes, int mode_count,
                 int skipped_tokens) {
  bd_node node = {BD_OP_POOL, .attributes = {.pooling_count = mode_count, .skipped_tokens = skipped_tokens},
                  .in = {[BD_X] = x, [BD_OFFSETS] = offsets}};
  memcpy(node.attributes.pooling, modes, mode_count * sizeof *modes);
  return bd_emit(s, node, BD_F32, BD_DIMS(bd_per(BD_SEQUENCES, 0), bd_fixed(mode_count * dim_of(s, x, 1).size)));
}

bd_value bd_normalize(bd_scope s, bd_value x) {
  return bd_emit_like_x(s, (bd_node){BD_OP_NORMALIZE, .in[BD_X] = bd_cast(s, x, BD_F32)}, BD_F32);
}

bd_ranking bd_softmax_top_k(bd_scope s, bd_value logits, int k) {
  const bd_dim rows = dim_of(s, logits, 0);
  const bd_value candidates =
      bd_new_value(s, "candidates", BD_F32, BD_DIMS(bd_per(BD_SHARDS, 0), rows, bd_fixed(bd_candidates_width(k))));
  bd_ranking best;
  best.probabilities = bd_new_value(s, "probabilities", BD_F32, BD_DIMS(rows, bd_fixed(k)));
  best.tokens = bd_new_value(s, "tokens", BD_I32, BD_DIMS(rows, bd_fixed(k)));
  bd_emit_node(s, (bd_node){BD_OP_TOP_K, .attributes.k = k, .in[BD_X] = logits, .out = {candidates}});
  bd_emit_node(s, (bd_node){BD_OP_MERGE_TOP_K, .attributes.k = k, .in[BD_X] = candidates,
                            .out = {best.probabilities, best.tokens}});
  return best;
}

bd_value bd_term_weights(bd_scope s, bd_value logits, bd_value offsets) {
  const bd_node node = {BD_OP_TERM_WEIGHTS, .in = {[BD_X] = logits, [BD_OFFSETS] = offsets}};
  return bd_emit(s, node, BD_F32, BD_DIMS(bd_per(BD_SEQUENCES, 0), dim_of(s, logits, 1)));
}
