/* BertPreTokenizer: white space separates words, and each punctuation mark is one. */
#pragma once

#include "text/unicode.h"

/* The first word in [at, end), or empty text at `end`. */
static inline bd_text bd_next_word(const char *at, const char *end) {
  const char *next = at;
  unsigned flags;
  do {
    at = next;
    if (at == end) return (bd_text){end, 0};
    flags = bd_char_classes[bd_utf8_next(&next)];
  } while (flags & BD_CHAR_SPACE);

  if (flags & BD_CHAR_PUNCTUATION) return (bd_text){at, next - at};
  while (next < end && *next >= 'a' && *next <= 'z') next++; /* Most of English needs no table. */
  const char *word_end = next;
  while (next < end && !(bd_char_classes[bd_utf8_next(&next)] & (BD_CHAR_SPACE | BD_CHAR_PUNCTUATION))) word_end = next;
  return (bd_text){at, word_end - at};
}
