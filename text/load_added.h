/* Gathers the added and special tokens of a folder, with transformers' rules for which file wins. */
#pragma once

#include "base/settings.h"
#include "text/added_tokens.h"

/* Each has no root if the folder lacks it, and the last two also if `config` has an added_tokens_decoder. */
typedef struct {
  bd_settings model_config, config, tokenizer, special_tokens_map, added_tokens;
} bd_tokenizer_files;

/* In the order in which they get ids, if the vocabulary lacks them. */
typedef enum { BD_BOS, BD_EOS, BD_UNK, BD_SEP, BD_PAD, BD_CLS, BD_MASK, BD_ROLE_COUNT } bd_role;

/* The token that has a role such as mask_token. Its `data` is NULL if there is none. */
bd_status bd_role_read(const bd_tokenizer_files *files, bool bert_class, bd_role role, bd_text *content);

/* Gives the tokens, with one id each, and the id of each role or -1. */
bd_status bd_added_read(const bd_tokenizer_files *files, bool bert_class, const bd_lexicon *vocabulary, bd_arena *arena,
                        bd_added_list *list, int32_t role_ids[BD_ROLE_COUNT]);
