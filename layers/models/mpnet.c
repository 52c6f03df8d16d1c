#include "layers/models/families.h"

/* RoBERTa with no token types, and with T5's relative bias. */
bd_architecture bd_mpnet(const bd_config *c) {
  bd_architecture a = bd_roberta(c);
  a.types = NULL;
  a.attention = (bd_sublayer){"attention.LayerNorm", "attention.attn.{q,k,v}", "attention.attn.o", true};
  a.relative_bias = "encoder.relative_attention_bias";
  return a;
}
