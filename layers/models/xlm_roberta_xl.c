#include "layers/models/families.h"

/* RoBERTa with each norm moved before its sublayer. */
bd_architecture bd_xlm_roberta_xl(const bd_config *c) {
  bd_architecture a = bd_roberta(c);
  a.pre_norm = true;
  a.embedding_norm = NULL;
  a.attention.norm = "attention.self_attn_layer_norm";
  a.feed_forward.norm = "LayerNorm";
  a.final_norm = "encoder.LayerNorm";
  return a;
}
