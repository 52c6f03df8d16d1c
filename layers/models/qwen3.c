#include "layers/models/families.h"

/* A decoder, used as Qwen3-Embedding uses it. Its rotary positions and grouped heads come from the config. */
bd_architecture bd_qwen3(const bd_config *c) {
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
