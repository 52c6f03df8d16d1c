/* A decoder, used as Qwen3-Embedding uses it. */
#include <string.h>

#include "layers/families/families.h"

static void read_config(bd_settings *s, bd_config *c) {
  bd_read_epsilon(s, "rms_norm_eps", c);
  c->activation = bd_read_activation(s, "hidden_act", "silu");
  c->gated = true;
  c->has_bias.attention = bd_settings_flag(s, "attention_bias", false);
  if (!bd_json_member(s->root, "num_key_value_heads"))
    c->key_heads = 32;
  else if (bd_settings_get(s, "num_key_value_heads", BD_JSON_NUMBER))
    c->key_heads = bd_settings_size(s, "num_key_value_heads", c->heads, BD_MAX_WIDTH);
  if (c->heads % c->key_heads)
    bd_settings_fail(s, "num_key_value_heads %d does not divide num_attention_heads %d", c->key_heads, c->heads);

  bd_expect_whole_rotation(s, c);
  c->global.theta = bd_read_rotation(s, "rope_parameters", bd_read_theta(s, "rope_theta", 10000));
  bd_settings_refuse(s, "use_sliding_window");
  bool local[BD_MAX_LAYERS];
  if (bd_read_layer_types(s, c->layers, local) && memchr(local, true, c->layers))
    bd_settings_fail(s, "sliding_attention in layer_types is not supported");
}

static bd_architecture architecture(const bd_config *c) {
  return (bd_architecture){
      .config = c,
      .words = "embed_tokens",
      .layers = "layers",
      .attention = {"input_layernorm", "self_attn.{q_proj,k_proj,v_proj}", "self_attn.o_proj", c->has_bias.attention},
      .feed_forward = {"post_attention_layernorm", "mlp.{gate_proj,up_proj}", "mlp.down_proj", false},
      .final_norm = "norm",
      .pre_norm = true,
      .rms = true,
      .gated = true,
      .causal = true,
      .query_norm = "self_attn.q_norm",
      .key_norm = "self_attn.k_norm",
  };
}

const bd_family bd_qwen3_family = {
    .id = 8,
    .types = BD_MODEL_TYPES({"qwen3", 32, 4096, 32, 22016, 151936, 32768, 0, 128, .epsilon = 1e-6f}),
    .is_decoder = true,
    .read = read_config,
    .weights = {"model.", "embed_tokens.weight", "lm_head.weight"},
    .architecture = architecture,
};
