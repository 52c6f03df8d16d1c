/* The pre-tokenizers, which cut normalised text into words. */
#pragma once

#include <string.h>

#include "text/unicode.h"

#define BD_METASPACE "\u2581"

typedef enum {
  BD_SPLIT_BERT,      /* white space separates words, and each punctuation mark is one */
  BD_SPLIT_GPT2,      /* ByteLevel's own pattern */
  BD_SPLIT_QWEN2,     /* bd_qwen2_pattern */
  BD_SPLIT_METASPACE, /* a word starts at each space or BD_METASPACE */
} bd_split_kind;

typedef struct {
  bd_split_kind kind;
  bool adds_prefix;
  bool drops_spaces; /* WhitespaceSplit comes before Metaspace */
} bd_splitter;

extern const char bd_qwen2_pattern[];

/* The model sees `prefix` and then `body`. The prefix stands for the character at `start`, which it replaces or, if
 * the body starts there too, precedes. */
typedef struct {
  const char *start;
  bd_text prefix, body;
} bd_word;

/* For text that may go on: only words that end before this offset are sure to stay as they are. */
size_t bd_split_horizon(const bd_splitter *splitter, bd_text text);

/* Each gives the first word in [at, end), or one that starts at `end`. The range is not empty. `opening` says that no
 * word has come since the start of the text or the last added token. */
bd_word bd_next_gpt2_word(const bd_splitter *splitter, const char *at, const char *end, bool opening);
bd_word bd_next_qwen2_word(const bd_splitter *splitter, const char *at, const char *end);
bd_word bd_next_metaspace_word(const bd_splitter *splitter, const char *at, const char *end);

static inline bd_word bd_next_bert_word(const char *at, const char *end) {
  const char *next = at;
  unsigned flags;
  do {
    at = next;
    if (at == end) return (bd_word){end, .body = {end, 0}};
    flags = bd_char_classes[bd_utf8_next(&next)];
  } while (flags & BD_CHAR_SPACE);

  if (flags & BD_CHAR_PUNCTUATION) return (bd_word){at, .body = {at, next - at}};
  while (next < end && *next >= 'a' && *next <= 'z') next++; /* Most of English needs no table. */
  const char *word_end = next;
  while (next < end && !(bd_char_classes[bd_utf8_next(&next)] & (BD_CHAR_SPACE | BD_CHAR_PUNCTUATION))) word_end = next;
  return (bd_word){at, .body = {at, word_end - at}};
}

/* The text of the bytes [begin, end) of the word as the model sees it. */
static inline bd_text bd_word_source(const bd_word *word, size_t begin, size_t end) {
  const size_t prefix = word->prefix.size;
  if (begin >= prefix) return (bd_text){word->body.data + (begin - prefix), end - begin};
  return (bd_text){word->start, bd_max(1, word->body.data + (end - prefix) - word->start)};
}

/* The word as the model sees it, in `room` if it has to be put together. */
static inline bd_text bd_word_spell(const bd_word *word, char *room) {
  if (!word->prefix.size) return word->body;
  memcpy(room, word->prefix.data, word->prefix.size);
  memcpy(room + word->prefix.size, word->body.data, word->body.size);
  return (bd_text){room, word->prefix.size + word->body.size};
}
