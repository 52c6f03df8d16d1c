/* Gathers the added and special tokens of a folder, with transformers' rules for which file wins. */
#pragma once

#include "text/added_tokens.h"
#include "text/classes.h"

extern const char *const bd_role_keys[BD_ROLE_COUNT];

/* The token that has a role such as mask_token. Its `data` is NULL if there is none. */
bd_status bd_role_read(const bd_tokenizer_files *files, const bd_tokenizer_class *class, bd_role role,
                       bd_text *content);

/* Gives the tokens, with one id each, and the id of each role or -1. */
bd_status bd_added_read(const bd_tokenizer_files *files, const bd_tokenizer_class *class,
                        const bd_vocabulary *vocabulary, bd_arena *arena, bd_added_list *list,
                        int32_t role_ids[BD_ROLE_COUNT]);
