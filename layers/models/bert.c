#include "layers/models/families.h"

bd_architecture bd_bert(const bd_config *c) {
  return (bd_architecture){
      .config = c,
      .words = "embeddings.word_embeddings",
      .positions = "embeddings.position_embeddings",
      .types = "embeddings.token_type_embeddings",
      .embedding_norm = "embeddings.LayerNorm",
      .layers = "encoder.layer",
      .attention = {"attention.output.LayerNorm", "attention.self.{query,key,value}", "attention.output.dense", true},
      .feed_forward = {"output.LayerNorm", "intermediate.dense", "output.dense", true},

      .masked_lm = {"cls.predictions.transform.dense", c->activation, "cls.predictions.transform.LayerNorm",
                    .out = "cls.predictions.decoder"},
      .lm_bias = "cls.predictions.bias",
      .classifier = {"pooler.dense", BD_TANH, .out = "classifier"},
      .classifier_pooling = BD_POOL_CLS,
      .tagger.out = "classifier",
      .span_finder.out = "qa_outputs",
  };
}
