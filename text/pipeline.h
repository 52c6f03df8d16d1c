/* What a tokenizer holds: its stages, in the order in which a text meets them. */
#pragma once

#include "text/added_tokens.h"
#include "text/template.h"
#include "text/tokenizer.h"
#include "text/wordpiece.h"

struct bd_tokenizer {
  bd_added_set raw_tokens;
  bd_normalizer normalizer;
  bd_added_set normalized_tokens[2]; /* by normalizer.lowercase_first, which changes their patterns */
  bd_wordpiece model;
  bd_template template;

  bd_text *spellings; /* [size] */
  int32_t size, mask_id;
  bd_arena arena;
};
