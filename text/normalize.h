/* The normalisers. */
#pragma once

#include "text/character_map.h"

/* The steps, in the order in which they apply. */
typedef struct {
  bool lowercase_first;                                      /* Lowercase, or sentence-transformers' own */
  bool clean_text, pad_ideographs, strip_accents, lowercase; /* BertNormalizer, or else one of the next two */
  bool composes;
  const bd_character_map *map;
  bool lowercase_last; /* Lowercase after another step */
  bool collapses_spaces;
} bd_normalizer;

/* Appends to `out`. `trace` may be NULL. */
bd_status bd_normalizer_apply(const bd_normalizer *normalizer, bd_text text, bd_buffer *out, bd_trace *trace);

/* The first place, from `offset` (not 0) on, that follows no white space and where normalising each side alone gives
 * the same as normalising the whole. The end of the text is always one. */
size_t bd_normalizer_next_seam(const bd_normalizer *normalizer, bd_text text, size_t offset);
