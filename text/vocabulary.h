/* A model's tokens, without the added ones. */
#pragma once

#include "base/settings.h"
#include "text/lexicon.h"

typedef struct {
  bd_text spelling;
  int32_t id;
} bd_token;

typedef struct {
  bd_token *tokens;
  size_t count;
  bd_lexicon ids;  /* of a spelling that repeats, the last */
  int32_t next_id; /* for the first added token that is not here */
} bd_vocabulary;

/* Each copies the spellings into `arena`. */
bd_status bd_vocabulary_from_lines(bd_vocabulary *vocabulary, bd_arena *arena, bd_text lines);
bd_status bd_vocabulary_from_object(bd_vocabulary *vocabulary, bd_arena *arena, bd_settings *model);

/* The reference reads the scores in Rust for its generic class, and otherwise in Python. */
bd_status bd_vocabulary_from_scored_list(bd_vocabulary *vocabulary, bd_arena *arena, bd_settings *model, bool as_rust,
                                         double **scores);

/* Points `text` at a copy of itself. */
bd_status bd_keep_text(bd_arena *arena, bd_text *text);

/* Text with no data equals nothing. */
static inline bool bd_same_text(bd_text a, bd_text b) {
  return a.data && b.data && a.size == b.size && !memcmp(a.data, b.data, a.size);
}
