#include "layers/layers.h"

static bd_value dense_module(bd_scope s, const bd_module *module, bd_value x) {
  const bd_dim out = bd_fixed(module->out);
  x = bd_linear(s, x, bd_matrix(s, "weight", out, bd_fixed(module->in), BD_B));
  if (module->has_bias) x = bd_bias(s, x, bd_vector(s, "bias", out, BD_B));
  return bd_activate(s, module->activation, x);
}

bd_value bd_sentence_embedding(bd_scope s, const bd_embedding_config *e, bd_value x, const bd_batch_inputs *batch,
                               int prompt_tokens) {
  s = bd_in_fp32(s);
  const bd_scope pooling = bd_within(s, "pooling");
  x = bd_pool(pooling, x, batch->offsets, e->pooling, e->pooling_count, e->pool_prompt ? 0 : prompt_tokens);
  for (const bd_module *module = e->modules; module < e->modules + e->module_count; module++)
    x = module->kind == BD_MODULE_DENSE ? dense_module(bd_within(s, "%s", module->scope), module, x)
                                        : bd_normalize(pooling, x);
  return x;
}

/* softmax(LayerNorm(activation(dense(x[masks]))) table^T + bias) */
bd_ranking bd_lm_head(bd_scope s, const bd_config *c, const bd_lm_head_config *head, bd_value x,
                      const bd_batch_inputs *batch) {
  bd_value h = bd_gather(s, x, batch->masks);
  if (head->has_transform) {
    const bd_scope t = bd_within(s, "transform");
    h = bd_norm(t, c, bd_activate(t, c->activation, bd_dense(bd_within(t, "dense"), h, bd_fixed(c->hidden), BD_B)));
  }
  bd_value logits = bd_linear(s, h, head->table); /* [masks, vocabulary] S1 */
  if (head->has_bias) logits = bd_bias(s, logits, bd_vector(s, "bias", bd_fixed(c->vocabulary), BD_S0));
  return bd_softmax_top_k(s, logits, head->top_k);
}
