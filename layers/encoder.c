#include "layers/layers.h"

static bd_dim columns_of(bd_scope s, bd_value x) { return bd_info(s.graph, x)->shape[1]; }

bd_value bd_dense(bd_scope s, bd_value x, bd_dim out, bd_sbp placement) {
  const bd_value weight = bd_matrix(s, "weight", out, columns_of(s, x), placement);
  const bd_value bias = bd_vector(s, "bias", out, placement == BD_S0 ? BD_S0 : BD_B);
  return bd_bias(s, bd_linear(s, x, weight), bias);
}

bd_value bd_norm(bd_scope s, const bd_config *c, bd_value x) {
  const bd_value gamma = bd_vector(s, "LayerNorm.weight", columns_of(s, x), BD_B);
  const bd_value beta = bd_vector(s, "LayerNorm.bias", columns_of(s, x), BD_B);
  return bd_layer_norm(s, x, gamma, beta, c->norm_epsilon);
}

bd_value bd_vocabulary_table(bd_scope s, const bd_config *c) {
  return bd_matrix(s, "weight", bd_fixed(c->vocabulary), bd_fixed(c->hidden), BD_S0);
}

/* y = LayerNorm(words[id] + types[type] + positions[position]) */
bd_value bd_embeddings(bd_scope s, const bd_config *c, bd_value words, const bd_batch_inputs *batch) {
  const bd_dim hidden = bd_fixed(c->hidden);
  const bd_value types = bd_matrix(s, "token_type_embeddings.weight", bd_fixed(c->token_types), hidden, BD_B);
  const bd_value positions = bd_matrix(s, "position_embeddings.weight", bd_fixed(c->positions), hidden, BD_B);

  bd_value sum = bd_gather(s, words, batch->ids); /* [tokens, hidden] P */
  sum = bd_add(s, sum, bd_gather(s, types, batch->types));
  sum = bd_add(s, sum, bd_gather(s, positions, batch->positions));
  return bd_norm(s, c, sum);
}

/* y = LayerNorm(x + dense(branch)), where each rank holds some of the branch's columns */
static bd_value join_residual(bd_scope s, const bd_config *c, bd_value x, bd_value branch) {
  return bd_norm(s, c, bd_add(s, x, bd_dense(bd_within(s, "dense"), branch, bd_fixed(c->hidden), BD_S1)));
}

/* y = LayerNorm(x + softmax(Q K^T / sqrt(head size)) V W_out^T + b_out) */
bd_value bd_self_attention(bd_scope s, const bd_config *c, bd_value x, const bd_batch_inputs *batch) {
  const bd_dim heads = bd_units(c->heads, c->hidden / c->heads);
  const bd_value qkv = bd_dense(bd_within(s, "self.{query,key,value}"), x, bd_blocks(3, heads), BD_S0); /* S1 */
  const bd_value mixed = bd_attention(s, qkv, batch->offsets, batch->longest);                          /* S1 */
  return join_residual(bd_within(s, "output"), c, x, mixed);
}

/* y = LayerNorm(x + activation(x W_up^T + b_up) W_down^T + b_down) */
bd_value bd_feed_forward(bd_scope s, const bd_config *c, bd_value x) {
  /* Shares of whole vectors keep every rank on the aligned kernels, as long as there is one for each head. */
  int unit = 16;
  while (unit > 1 && (c->inner % unit || c->inner / unit < c->heads)) unit /= 2;
  const bd_scope up = bd_within(s, "intermediate.dense");
  const bd_value h = bd_activate(up, c->activation, bd_dense(up, x, bd_units(c->inner / unit, unit), BD_S0)); /* S1 */
  return join_residual(bd_within(s, "output"), c, x, h);
}
