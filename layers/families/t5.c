/* The encoder alone, which has no heads. */
#include <string.h>

#include "layers/families/families.h"

static void read_config(bd_settings *s, bd_config *c) {
  bd_read_epsilon(s, "layer_norm_epsilon", c);
  c->relative_buckets = bd_settings_size(s, "relative_attention_num_buckets", 32, BD_MAX_WIDTH);
  c->relative_distance = bd_settings_size(s, "relative_attention_max_distance", 128, BD_MAX_WIDTH);
  /* A quarter of the buckets hold one distance each, and the logarithmic ones start from there. */
  if (c->relative_buckets < 4 || c->relative_distance <= c->relative_buckets / 4)
    bd_settings_fail(s, "relative_attention_num_buckets %d with relative_attention_max_distance %d is not supported",
                     c->relative_buckets, c->relative_distance);

  /* transformers derives two keys from feed_forward_proj and saves them. Once saved, they win. */
  const char *form = bd_settings_string(s, "feed_forward_proj", "relu");
  const bool gated = strncmp(form, "gated-", strlen("gated-")) == 0;
  const char *name = strcmp(form, "gated-gelu") == 0 ? "gelu_new" : form + (gated ? strlen("gated-") : 0);
  c->gated = bd_settings_flag(s, "is_gated_act", gated);
  c->activation = bd_json_member(s->root, "dense_act_fn") ? bd_read_activation(s, "dense_act_fn", name)
                                                          : bd_activation_named(s, "feed_forward_proj", name);
}

static bd_architecture architecture(const bd_config *c) {
  return (bd_architecture){
      .config = c,
      .words = "shared",
      .layers = "encoder.block",
      .attention = {"layer.0.layer_norm", "layer.0.SelfAttention.{q,k,v}", "layer.0.SelfAttention.o", false},
      .feed_forward = {"layer.1.layer_norm",
                       c->gated ? "layer.1.DenseReluDense.{wi_0,wi_1}" : "layer.1.DenseReluDense.wi",
                       "layer.1.DenseReluDense.wo", false},
      .final_norm = "encoder.final_layer_norm",
      .pre_norm = true,
      .fragile_in_bf16 = true,
      .rms = true,
      .gated = c->gated,
      .unscaled = true,
      .relative_bias = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
  };
}

const bd_family bd_t5_family = {
    .id = 4,
    .types = BD_MODEL_TYPES({"t5", 6, 512, 8, 2048, 32128, 0, 0, 64, .epsilon = 1e-6f}),
    .own_keys = {"num_layers", "d_model", "num_heads", "d_ff", "d_kv"},
    .read = read_config,
    .weights = {"transformer.", "shared.weight", "lm_head.weight"},
    .synonyms = {"encoder.embed_tokens.weight", "shared.weight", "decoder.embed_tokens.weight"},
    .architecture = architecture,
};
