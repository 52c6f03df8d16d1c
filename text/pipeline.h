/* What a tokenizer holds: its stages, in the order in which a text meets them. */
#pragma once

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/template.h"
#include "text/unigram.h"
#include "text/wordpiece.h"

typedef struct {
  enum { BD_DECODE_PLAIN, BD_DECODE_BYTES, BD_DECODE_METASPACE } kind;
  bool drops_metaspace;
  bool tidies_pieces, tidies_text; /* the WordPiece decoder's cleanup, and clean_up_tokenization_spaces */
} bd_decoder;

struct bd_tokenizer {
  bd_added_set raw_tokens;
  bd_normalizer normalizer;
  bd_added_set normalized_tokens[2]; /* by normalizer.lowercase_first, which changes their patterns */
  bd_splitter splitter;
  union { /* by the splitter's kind */
    bd_wordpiece wordpiece;
    bd_bpe bpe;
    bd_unigram unigram;
  };
  bd_template template;
  bd_decoder decoder;

  bd_added_list added;
  bd_text *spellings; /* [size] */
  int32_t size, mask_id;
  bd_arena arena;
};
