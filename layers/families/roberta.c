/* BERT's encoder under other heads. Its positions start after the padding token's id. */
#include "layers/families/families.h"

void bd_read_roberta(bd_settings *s, bd_config *c) {
  bd_read_bert(s, c);
  const bd_json *padding = bd_json_member(s->root, "pad_token_id");
  c->first_position = 1 + (padding ? bd_settings_as_id(s, "pad_token_id", padding) : 1);
}

bd_architecture bd_roberta(const bd_config *c) {
  bd_architecture a = bd_bert(c);
  a.masked_lm = (bd_head){"lm_head.dense", BD_GELU, "lm_head.layer_norm", .out = "lm_head.decoder"};
  a.lm_bias = "lm_head.bias";
  a.classifier = (bd_head){"classifier.dense", BD_TANH, .out = "classifier.out_proj"};
  return a;
}

const bd_family bd_roberta_family = {
    .id = 1,
    .types = BD_MODEL_TYPES({"roberta", 12, 768, 12, 3072, 50265, 512, 2, .epsilon = 1e-12f},
                            {"xlm-roberta", 12, 768, 12, 3072, 30522, 512, 2, .epsilon = 1e-12f},
                            {"camembert", 12, 768, 12, 3072, 30522, 512, 2, .epsilon = 1e-12f}),
    .read = bd_read_roberta,
    .weights = {"roberta.", "embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
    .synonyms = {"lm_head.decoder.bias", "lm_head.bias"},
    .architecture = bd_roberta,
};
