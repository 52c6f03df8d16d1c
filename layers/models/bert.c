#include "layers/models/bert.h"

bd_encoder bd_bert(bd_scope s, const bd_config *c, const bd_batch_inputs *batch) {
  const bd_value words = bd_vocabulary_table(bd_within(s, "embeddings.word_embeddings"), c);
  bd_value x = bd_embeddings(bd_within(s, "embeddings"), c, words, batch);
  for (int i = 0; i < c->layers; i++) {
    const bd_scope layer = bd_within(s, "encoder.layer.%d", i);
    x = bd_self_attention(bd_within(layer, "attention"), c, x, batch);
    x = bd_feed_forward(layer, c, x);
  }
  return (bd_encoder){x, words};
}

bd_ranking bd_bert_masked_lm(bd_scope s, const bd_config *c, bd_encoder encoder, const bd_batch_inputs *batch,
                             int top_k) {
  s = bd_within(s, "cls.predictions");
  const bd_value table = c->tied_embeddings ? encoder.words : bd_vocabulary_table(bd_within(s, "decoder"), c);
  const bd_lm_head_config head = {table, .has_transform = true, .has_bias = true, .top_k = top_k};
  return bd_lm_head(s, c, &head, encoder.states, batch);
}
