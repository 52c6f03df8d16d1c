#include "checkpoint/names.h"

#include <string.h>

/* `table` is the word embeddings, and `decoder` the LM head's matrix that may be tied to them. */
static const struct {
  const char *prefix, *table, *decoder;
} families[BD_FAMILIES] = {
    [BD_BERT] = {"bert.", "embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"},
    [BD_ROBERTA] = {"roberta.", "embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
    [BD_DISTILBERT] = {"distilbert.", "embeddings.word_embeddings.weight", "vocab_projector.weight"},
    [BD_MPNET] = {"mpnet.", "embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
    [BD_T5] = {"transformer.", "shared.weight", "lm_head.weight"},
    [BD_MEGATRON_BERT] = {"bert.", "embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"},
    [BD_XLM_ROBERTA_XL] = {"roberta.", "embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
    [BD_MODERNBERT] = {"model.", "embeddings.tok_embeddings.weight", "decoder.weight"},
    [BD_QWEN3] = {"model.", "embed_tokens.weight", "lm_head.weight"},
};

/* Names of one tensor. Where a file has several, the first is the one that transformers computes with. */
static const char *const synonyms[][BD_MAX_ALIASES - 1] = {
    {"cls.predictions.decoder.bias", "cls.predictions.bias"},
    {"lm_head.decoder.bias", "lm_head.bias"},
    {"encoder.embed_tokens.weight", "shared.weight", "decoder.embed_tokens.weight"},
};

int bd_stem_size(const char *name, const char *ending) {
  const int stem = (int)strlen(name) - (int)strlen(ending);
  return stem >= 0 && strcmp(name + stem, ending) == 0 ? stem : -1;
}

static bool starts_with(const char *name, const char *start) { return strncmp(name, start, strlen(start)) == 0; }

const char *bd_class_within(const char *package, const char *name) {
  return starts_with(name, package) ? strrchr(name, '.') + 1 : name;
}

bd_status bd_present_name(bd_arena *arena, bd_family family, const char *scope, const char *stored, const char **out) {
  static const struct {
    const char *old, *present;
  } endings[] = {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}};
  if (starts_with(stored, families[family].prefix)) stored += strlen(families[family].prefix);
  for (size_t i = 0; i < BD_COUNT(endings); i++) {
    const int stem = bd_stem_size(stored, endings[i].old);
    if (stem >= 0) return bd_arena_printf(arena, out, "%s%.*s%s", scope, stem, stored, endings[i].present);
  }
  return bd_arena_printf(arena, out, "%s%s", scope, stored);
}

const char *bd_table_name(bd_family family) { return families[family].table; }
const char *bd_decoder_name(bd_family family) { return families[family].decoder; }

int bd_aliases(const bd_config *config, const char *name, const char *out[BD_MAX_ALIASES]) {
  int count = 0;
  for (size_t row = 0; row < BD_COUNT(synonyms) && !count; row++) {
    bool has_name = false;
    for (; count < BD_MAX_ALIASES - 1 && synonyms[row][count]; count++) {
      out[count] = synonyms[row][count];
      has_name |= strcmp(out[count], name) == 0;
    }
    if (!has_name) count = 0;
  }
  if (!count) out[count++] = name;
  if (config->tied_embeddings && strcmp(name, families[config->family].table) == 0)
    out[count++] = families[config->family].decoder;
  return count;
}
