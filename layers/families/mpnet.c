/* RoBERTa with no token types, and with T5's relative bias. */
#include "layers/families/families.h"

/* Its code fixes these three, whatever pad_token_id says. */
static void read_config(bd_settings *s, bd_config *c) {
  bd_read_bert(s, c);
  c->first_position = 2;
  c->relative_buckets = 32;
  c->relative_distance = 128;
  bd_expect_number(s, "relative_attention_num_buckets", c->relative_buckets);
}

static bd_architecture architecture(const bd_config *c) {
  bd_architecture a = bd_roberta(c);
  a.types = NULL;
  a.attention = (bd_sublayer){"attention.LayerNorm", "attention.attn.{q,k,v}", "attention.attn.o", true};
  a.relative_bias = "encoder.relative_attention_bias";
  return a;
}

const bd_family bd_mpnet_family = {
    .id = 3,
    .types = BD_MODEL_TYPES({"mpnet", 12, 768, 12, 3072, 30527, 512, 0, .epsilon = 1e-12f}),
    .read = read_config,
    .weights = {"mpnet.", "embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
    .synonyms = {"lm_head.decoder.bias", "lm_head.bias"},
    .architecture = architecture,
};
