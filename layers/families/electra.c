/* BERT's encoder under other heads, with tables that may be narrower than its layers. */
#include "layers/families/families.h"

static void read_config(bd_settings *s, bd_config *c) {
  bd_read_bert(s, c);
  const int embedding_size = bd_settings_size(s, "embedding_size", 128, BD_MAX_WIDTH);
  if (embedding_size != c->hidden) c->embedding_size = embedding_size;
}

/* Both heads use GELU, whatever hidden_act says. The discriminator's own head belongs to no task. */
static bd_architecture architecture(const bd_config *c) {
  bd_architecture a = bd_bert(c);
  if (c->embedding_size) a.embedding_projection = "embeddings_project";
  a.masked_lm = (bd_head){"generator_predictions.dense", BD_GELU, "generator_predictions.LayerNorm",
                          .out = "generator_lm_head", .width = c->embedding_size};
  a.lm_bias = "generator_lm_head.bias";
  a.classifier = (bd_head){"classifier.dense", BD_GELU, .out = "classifier.out_proj"};
  return a;
}

const bd_family bd_electra_family = {
    .id = 9,
    .types = BD_MODEL_TYPES({"electra", 12, 256, 4, 1024, 30522, 512, 2, .epsilon = 1e-12f}),
    .read = read_config,
    .weights = {"electra.", "embeddings.word_embeddings.weight", "generator_lm_head.weight"},
    .architecture = architecture,
};
