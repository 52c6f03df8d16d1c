/* BERT with each norm moved before its sublayer. */
#include "layers/families/families.h"

static bd_architecture architecture(const bd_config *c) {
  bd_architecture a = bd_bert(c);
  a.pre_norm = true;
  a.embedding_norm = NULL;
  a.attention.norm = "attention.ln";
  a.feed_forward.norm = "ln";
  a.final_norm = "encoder.ln";
  return a;
}

const bd_family bd_megatron_bert_family = {
    .id = 5,
    .types = BD_MODEL_TYPES({"megatron-bert", 24, 1024, 16, 4096, 29056, 512, 2, .epsilon = 1e-12f}),
    .read = bd_read_bert,
    .weights = {"bert.", "embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"},
    .synonyms = {"cls.predictions.decoder.bias", "cls.predictions.bias"},
    .architecture = architecture,
};
