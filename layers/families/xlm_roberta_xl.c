/* RoBERTa with each norm moved before its sublayer. */
#include "layers/families/families.h"

static bd_architecture architecture(const bd_config *c) {
  bd_architecture a = bd_roberta(c);
  a.pre_norm = true;
  a.embedding_norm = NULL;
  a.attention.norm = "attention.self_attn_layer_norm";
  a.feed_forward.norm = "LayerNorm";
  a.final_norm = "encoder.LayerNorm";
  return a;
}

const bd_family bd_xlm_roberta_xl_family = {
    .id = 6,
    .types = BD_MODEL_TYPES({"xlm-roberta-xl", 36, 2560, 32, 10240, 250880, 514, 1, .epsilon = 1e-5f}),
    .read = bd_read_roberta,
    .weights = {"roberta.", "embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
    .synonyms = {"lm_head.decoder.bias", "lm_head.bias"},
    .architecture = architecture,
};
