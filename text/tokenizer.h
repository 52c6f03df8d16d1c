/* Text to token ids, equal to those of Hugging Face's tokenizers. */
#pragma once

#include "base/buffer.h"

/* Threads may share it. */
typedef struct bd_tokenizer bd_tokenizer;

/* From a model folder's tokenizer.json, or else WordPiece's vocab.txt or RoBERTa's vocab.json and merges.txt, with
 * tokenizer_config.json if there is one. */
bd_status bd_tokenizer_open(const char *folder, bd_tokenizer **out);

/* BERT's uncased WordPiece over the lines of a vocab.txt. */
bd_status bd_tokenizer_from_vocabulary(bd_text lines, bd_tokenizer **out);

/* Accepts NULL. */
void bd_tokenizer_close(bd_tokenizer *tokenizer);

/* Puts full Unicode lower-casing before the tokenizer's own steps, for sentence-transformers' do_lower_case. */
void bd_tokenizer_force_lower_case(bd_tokenizer *tokenizer);

/* Writes at most `limit` ids, special tokens included, and stops work once it knows that the text has more.
 * `limit` is at least the special tokens. Text that is not UTF-8, anywhere, fails with BD_ERR_INPUT and a
 * reason that gives the byte's offset. `scratch` is the calling thread's, and is reused between calls. */
bd_status bd_tokenize(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, int32_t *ids, int limit,
                      int *count, bool *truncated);

/* As bd_tokenize, cutting longest-first as the reference does. `limit` is at least the pair's special tokens. */
bd_status bd_tokenize_pair(const bd_tokenizer *tokenizer, bd_text first, bd_text second, bd_buffer *scratch,
                           int32_t *ids, int32_t *types, int limit, int *count, bool *truncated);

typedef struct {
  int32_t id, start, end; /* characters (code points) of the original text */
  int32_t word;           /* the index of the pre-tokenised word, as Encoding.word_ids gives */
} bd_span;

/* Appends a bd_span for every token of the text to `spans`, with no special tokens added and no limit. Fails as
 * bd_tokenize does, and on a text of 2 GiB or more. */
bd_status bd_tokenize_spans(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, bd_buffer *spans);

/* Types are what the model is given: zeros where the reference's tokenizer returns no token_type_ids. */
typedef struct {
  const int32_t *ids, *types;
  int count;
} bd_specials;

/* A pair is: before, the first text, between, the second text, after. One text has no `between`. */
typedef struct {
  bd_specials before, between, after;
  int32_t first_type, second_type;
} bd_frame;

const bd_frame *bd_tokenizer_frame(const bd_tokenizer *tokenizer, bool pair);

static inline int bd_special_count(const bd_frame *f) { return f->before.count + f->between.count + f->after.count; }

/* One more than the largest id that bd_tokenize can give. */
int32_t bd_tokenizer_size(const bd_tokenizer *tokenizer);

/* -1 if there is no mask token. */
int32_t bd_tokenizer_mask_id(const bd_tokenizer *tokenizer);

/* The token as the vocabulary spells it, or empty text for an id that has none. */
bd_text bd_tokenizer_token(const bd_tokenizer *tokenizer, int32_t id);

/* The token as tokenizer.decode([id]) gives it, which is what the fill-mask pipeline shows. Always UTF-8. Appends to
 * `out`. */
void bd_tokenizer_decode_token(const bd_tokenizer *tokenizer, int32_t id, bd_buffer *out);
