#include "layers/families/families.h"

void bd_read_bert(bd_settings *s, bd_config *c) {
  bd_settings_expect(s, "position_embedding_type", "absolute");
  bd_read_epsilon(s, "layer_norm_eps", c);
  c->activation = bd_read_activation(s, "hidden_act", "gelu");
}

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

const bd_family bd_bert_family = {
    .id = 0,
    .types = BD_MODEL_TYPES({"bert", 12, 768, 12, 3072, 30522, 512, 2, .epsilon = 1e-12f}),
    .read = bd_read_bert,
    .weights = {"bert.", "embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"},
    .synonyms = {"cls.predictions.decoder.bias", "cls.predictions.bias"},
    .architecture = bd_bert,
};
