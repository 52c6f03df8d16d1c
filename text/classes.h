/* transformers' tokenizer classes. The generic one obeys tokenizer.json. Each other takes little more than the
 * vocabulary and the added tokens from it, and builds its own stages. */
#pragma once

#include "text/split.h"
#include "text/template.h"

/* Each has no root if the folder lacks it, and the last two also if `config` has an added_tokens_decoder. */
typedef struct {
  bd_settings model_config, config, tokenizer, special_tokens_map, added_tokens;
  bool has_merges; /* vocab.json and merges.txt */
} bd_tokenizer_files;

/* In the order in which they get ids, if the vocabulary lacks them. */
typedef enum { BD_BOS, BD_EOS, BD_UNK, BD_SEP, BD_PAD, BD_CLS, BD_MASK, BD_ROLE_COUNT } bd_role;

typedef enum {
  BD_CLASS_GENERIC,
  BD_CLASS_BERT,
  BD_CLASS_DISTILBERT,
  BD_CLASS_MPNET,
  BD_CLASS_ROBERTA,
  BD_CLASS_QWEN2,
  BD_CLASS_XLM_ROBERTA,
  BD_CLASS_CAMEMBERT,
  BD_CLASS_T5,
} bd_class_id;

typedef struct {
  bd_class_id id;
  bd_split_kind split;
  const char *const *roles; /* [BD_ROLE_COUNT] default tokens, or NULL */
  const bd_layout *layout;  /* NULL if tokenizer.json's post-processor applies */
  bd_role opening, closing;
  bool mask_takes_spaces; /* unless a file gives it flags */
} bd_tokenizer_class;

/* As AutoTokenizer chooses. */
bd_status bd_class_choose(bd_tokenizer_files *files, const bd_tokenizer_class **out);
