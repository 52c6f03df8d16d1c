/* BERT with no token types, and other names. */
#include "layers/families/families.h"

/* sinusoidal_pos_embds only says how the position table began: it is stored like any other. */
static void read_config(bd_settings *s, bd_config *c) { c->activation = bd_read_activation(s, "activation", "gelu"); }

static bd_architecture architecture(const bd_config *c) {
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

const bd_family bd_distilbert_family = {
    .id = 2,
    .types = BD_MODEL_TYPES({"distilbert", 6, 768, 12, 3072, 30522, 512, 0, .epsilon = 1e-12f}),
    .own_keys = {"n_layers", "dim", "n_heads", .inner = "hidden_dim"},
    .read = read_config,
    .weights = {"distilbert.", "embeddings.word_embeddings.weight", "vocab_projector.weight"},
    .architecture = architecture,
};
