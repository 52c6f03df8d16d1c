#include "layers/layers.h"

static bd_scope unquantised(bd_scope s) {
  s.precision = BD_UNQUANTISED;
  return s;
}

static bd_value vocabulary_table(bd_scope s, const bd_architecture *a, const char *name) {
  if (a->narrow_vocabulary) s.operand = BD_BF16;
  return bd_vocabulary_table(s, a->config, name);
}

static bd_value states(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch, bd_value wanted) {
  return bd_encode(s, a, vocabulary_table(s, a, a->words), batch, wanted);
}

static bd_value pooled_states(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch,
                              const bd_pooling *modes, int mode_count, int skipped_tokens) {
  const bd_scope pooling = bd_within(s, "pooling");
  const bool picks_one = mode_count == 1 && !skipped_tokens && (*modes == BD_POOL_CLS || *modes == BD_POOL_LAST_TOKEN);
  if (picks_one)
    return bd_cast(pooling, states(s, a, batch, *modes == BD_POOL_CLS ? batch->firsts : batch->lasts), BD_F32);
  return bd_pool(pooling, states(s, a, batch, 0), batch->offsets, modes, mode_count, skipped_tokens);
}

bd_value bd_sentence_embeddings(bd_scope s, const bd_architecture *a, const bd_embedding_config *e,
                                const bd_batch_inputs *batch, int prompt_tokens) {
  bd_value x = pooled_states(s, a, batch, e->pooling, e->pooling_count, e->pool_prompt ? 0 : prompt_tokens);
  for (const bd_module *module = e->modules; module < e->modules + e->module_count; module++) {
    if (module->kind == BD_MODULE_NORMALIZE) {
      x = bd_normalize(bd_within(s, "pooling"), x);
    } else {
      const bd_scope dense = bd_in_fp32(bd_within(s, "%s", module->scope));
      x = bd_activate(dense, module->activation, bd_dense(dense, x, bd_fixed(module->out), BD_B, module->has_bias));
    }
  }
  return x;
}

bd_value bd_token_embeddings(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch) {
  return bd_cast(s, states(s, a, batch, 0), BD_F32);
}

bd_value bd_transform(bd_scope s, const bd_architecture *a, const bd_head *head, bd_value x) {
  if (!head->dense) return x;
  /* The heads are small, so they never run in 8 bits. */
  const bd_scope dense = bd_within(bd_is_8_bit(s.precision) ? unquantised(s) : s, "%s", head->dense);
  x = bd_dense(dense, x, bd_fixed(head->width ? head->width : a->config->hidden), BD_B, !head->no_dense_bias);
  return bd_norm(s, a, head->norm, bd_activate(dense, head->activation, x));
}

bd_decoder bd_decoder_of(bd_scope s, const bd_architecture *a, bd_value table) {
  bd_decoder decoder = {bd_within(unquantised(s), "%s", a->masked_lm.out), .table = table};
  if (!a->lm_bias || !table) return decoder;
  const bd_value_info rows = *bd_info(s.graph, table);
  decoder.bias = bd_vector(s, a->lm_bias, rows.shape[0], rows.placement[BD_TENSOR_AXIS] == BD_S0 ? BD_S0 : BD_B);
  return decoder;
}

bd_value bd_decode(bd_decoder d, bd_value x) {
  const bd_value logits = bd_linear(d.scope, x, d.table);
  return d.bias ? bd_bias(d.scope, logits, d.bias) : logits;
}

/* [rows, vocabulary] S1 */
static bd_value lm_logits(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch, bd_value wanted) {
  const bd_config *c = a->config;
  const bd_value words = vocabulary_table(s, a, a->words);
  const bd_value x = bd_transform(s, a, &a->masked_lm, bd_encode(s, a, words, batch, wanted));
  return bd_decode(bd_decoder_of(s, a, c->tied_embeddings ? words : vocabulary_table(s, a, a->masked_lm.out)), x);
}

bd_ranking bd_fill_masks(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch, int top_k) {
  return bd_softmax_top_k(s, lm_logits(s, a, batch, batch->masks), top_k);
}

bd_value bd_sparse_embeddings(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch) {
  return bd_term_weights(s, lm_logits(s, a, batch, 0), batch->offsets);
}

static bd_value label_logits(bd_scope s, const bd_head *head, int labels, bd_value x) {
  return bd_dense(bd_in_fp32(bd_within(s, "%s", head->out)), x, bd_fixed(labels), BD_B, !head->no_out_bias);
}

bd_value bd_classify_sequences(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch) {
  const bd_value x = pooled_states(s, a, batch, &a->classifier_pooling, 1, 0);
  return label_logits(s, &a->classifier, a->config->labels, bd_transform(bd_in_fp32(s), a, &a->classifier, x));
}

bd_value bd_classify_tokens(bd_scope s, const bd_architecture *a, const bd_head *head, int labels,
                            const bd_batch_inputs *batch) {
  return label_logits(s, head, labels, bd_transform(s, a, head, states(s, a, batch, 0)));
}
