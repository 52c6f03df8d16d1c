#include "layers/models/families.h"

/* The encoder alone, which has no heads. */
bd_architecture bd_t5(const bd_config *c) {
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
      .rms = true,
      .gated = c->gated,
      .unscaled = true,
      .relative_bias = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
  };
}
