/* WordPiece: a word becomes its longest known pieces from the left, or else one unknown token. */
#pragma once

#include "text/ids.h"
#include "text/vocabulary.h"

typedef struct {
  bd_text unknown, prefix; /* "[UNK]" and "##" */
  size_t longest_word;     /* in characters */
} bd_wordpiece_options;

typedef struct {
  bd_lexicon tokens, continuations; /* the latter without their prefix */
  int32_t unknown;
  size_t longest_word;
} bd_wordpiece;

bd_status bd_wordpiece_init(bd_wordpiece *model, bd_arena *arena, const bd_vocabulary *vocabulary,
                            const bd_wordpiece_options *options);

/* The word is the first `size` bytes of `text`. */
void bd_wordpiece_encode(const bd_wordpiece *model, bd_text text, size_t size, bd_ids *ids);
void bd_wordpiece_trace(const bd_wordpiece *model, bd_text text, size_t size, bd_ids *ids, bd_trace *trace);
