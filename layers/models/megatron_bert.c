#include "layers/models/families.h"

/* BERT with each norm moved before its sublayer. */
bd_architecture bd_megatron_bert(const bd_config *c) {
  bd_architecture a = bd_bert(c);
  a.pre_norm = true;
  a.embedding_norm = NULL;
  a.attention.norm = "attention.ln";
  a.feed_forward.norm = "ln";
  a.final_norm = "encoder.ln";
  return a;
}
