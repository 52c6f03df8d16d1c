/* Tokens such as [SEP], which are found whole in a text before it is split into words. */
#pragma once

#include "text/normalize.h"
#include "text/vocabulary.h"

typedef struct {
  bd_text content;
  int32_t id;
  bool single_word, lstrip, rstrip, normalized;
} bd_added_token;

typedef struct {
  bd_added_token *tokens;
  size_t count;
} bd_added_list;

typedef struct {
  const bd_added_token *tokens;
  bd_text *sought;     /* the pattern of each token that is in the set */
  bd_lexicon patterns; /* to places in `tokens` */
  size_t longest;      /* 0 if there are none */
  bool starts_pattern[UINT8_MAX + 1];
  int only_start; /* the byte that every pattern starts with, or -1 */
} bd_added_set;

/* With a normaliser, takes the tokens that are sought in its output. With NULL, those sought in the raw text. */
bd_status bd_added_init(bd_added_set *set, bd_arena *arena, bd_added_list list, const bd_normalizer *normalizer);

/* Progress through one text, as offsets. */
typedef struct {
  size_t searched;
  size_t taken; /* what comes before has gone to a token or to the next stage */
} bd_added_cursor;

typedef struct {
  bd_text before; /* from `taken` to the token */
  bd_text source; /* with the spaces that the token takes */
  int32_t id;
} bd_added_match;

/* Finds the next token that starts before `until`, and takes it and the text before it. */
bool bd_added_next(const bd_added_set *set, bd_text text, size_t until, bd_added_cursor *cursor, bd_added_match *found);
