/* Byte-level BPE: a word starts as its bytes, and the neighbours with the earliest merge join until none can. */
#pragma once

#include <stdatomic.h>

#include "text/ids.h"
#include "text/split.h"
#include "text/vocabulary.h"

typedef struct {
  int32_t pair[2], id;
} bd_merge;

typedef struct {
  int32_t byte_ids[UINT8_MAX + 1];
  bd_merge *merges;          /* by rank */
  bd_lexicon ranks;          /* by a merge's pair */
  uint32_t *byte_pair_ranks; /* by two bytes, which spares most look-ups */
  bd_lexicon ids;            /* by a token's bytes */
  atomic_bool *whole;        /* by id: a word with this token's bytes is known to become this token */
  size_t longest_token;      /* in bytes */
} bd_bpe;

/* `model` has the merges. With `ignore_merges`, a word that is a token needs none. */
bd_status bd_bpe_init(bd_bpe *bpe, bd_arena *arena, const bd_vocabulary *vocabulary, bd_settings *model,
                      bool ignore_merges);

/* Does nothing if `work` runs out of memory. `trace` may be NULL. */
void bd_bpe_encode(const bd_bpe *bpe, const bd_word *word, bd_buffer *work, bd_ids *ids, bd_trace *trace);
