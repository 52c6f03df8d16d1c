/* Unigram: a word becomes the tokens whose scores have the highest sum. */
#pragma once

#include <stdatomic.h>

#include "text/ids.h"
#include "text/split.h"
#include "text/vocabulary.h"

typedef struct {
  bd_lexicon ids;
  const double *scores;
  int32_t unknown;
  double unknown_score;
  uint8_t *hints; /* by the hash of a string: whether it may be a token, and whether it may start a longer one */
  int hint_shift;
  atomic_bool *whole; /* by id: a word spelt like this token is known to become this token */
  size_t ring;        /* a power of two above the bytes of any token */
} bd_unigram;

bd_status bd_unigram_init(bd_unigram *unigram, bd_arena *arena, const bd_vocabulary *vocabulary, const double *scores,
                          int32_t unknown);

/* Does nothing if `work` runs out of memory. `trace` may be NULL. */
void bd_unigram_encode(const bd_unigram *unigram, const bd_word *word, bd_buffer *work, bd_ids *ids, bd_trace *trace);
