#include "layers/models/families.h"

/* BERT with no token types, and other names. */
bd_architecture bd_distilbert(const bd_config *c) {
  bd_architecture a = bd_bert(c);
  a.types = NULL;
  a.layers = "transformer.layer";
  a.attention = (bd_sublayer){"sa_layer_norm", "attention.{q_lin,k_lin,v_lin}", "attention.out_lin", true};
  a.feed_forward = (bd_sublayer){"output_layer_norm", "ffn.lin1", "ffn.lin2", true};
  a.masked_lm = (bd_head){"vocab_transform", c->activation, "vocab_layer_norm", .out = "vocab_projector"};
  a.lm_bias = "vocab_projector.bias";
  a.classifier = (bd_head){"pre_classifier", BD_RELU, .out = "classifier"};
  return a;
}
