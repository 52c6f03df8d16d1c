#include "layers/models/families.h"

static bd_head head_to(const bd_config *c, const char *out) {
  return (bd_head){"head.dense", c->head_activation, "head.norm", out, .no_dense_bias = !c->has_bias.head};
}

/* Its rotary positions and sliding windows come from the config. */
bd_architecture bd_modernbert(const bd_config *c) {
  return (bd_architecture){
      .config = c,
      .words = "embeddings.tok_embeddings",
      .embedding_norm = "embeddings.norm",
      .layers = "layers",
      .attention = {"attn_norm", "attn.Wqkv", "attn.Wo", c->has_bias.attention},
      .feed_forward = {"mlp_norm", "mlp.Wi", "mlp.Wo", c->has_bias.feed_forward},
      .final_norm = "final_norm",
      .pre_norm = true,
      .no_first_norm = true,
      .no_norm_bias = !c->has_bias.norm,
      .gated = true,

      .masked_lm = head_to(c, "decoder"),
      .lm_bias = c->has_bias.decoder ? "decoder.bias" : NULL,
      .classifier = head_to(c, "classifier"),
      .classifier_pooling = c->head_pooling,
      .tagger = head_to(c, "classifier"),
      .span_finder = head_to(c, "classifier"),
  };
}
