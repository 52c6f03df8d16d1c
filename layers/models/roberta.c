#include "layers/models/families.h"

/* BERT's encoder under other heads. Its positions start at the config's first_position. */
bd_architecture bd_roberta(const bd_config *c) {
  bd_architecture a = bd_bert(c);
  a.masked_lm = (bd_head){"lm_head.dense", BD_GELU, "lm_head.layer_norm", .out = "lm_head.decoder"};
  a.lm_bias = "lm_head.bias";
  a.classifier = (bd_head){"classifier.dense", BD_TANH, .out = "classifier.out_proj"};
  return a;
}
