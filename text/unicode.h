/* Unicode as the reference sees it. Its Rust crates mix several versions of the standard, so classes and cases come
 * from unicode_facts.h. utf8proc gives only (de)compositions and combining classes, which no later version may change.
 */
#pragma once

#include "base/status.h"

BD_BEGIN_C

enum {
  BD_CHAR_SPACE = 1 << 0,
  BD_CHAR_CONTROL = 1 << 1, /* clean_text drops it */
  BD_CHAR_PUNCTUATION = 1 << 2,
  BD_CHAR_IDEOGRAPH = 1 << 3,
  BD_CHAR_ACCENT = 1 << 4, /* strip_accents drops it */
  BD_CHAR_DECOMPOSES = 1 << 5,
  BD_CHAR_COMBINES = 1 << 6, /* NFD may move it, or its first part, before the previous character */
  BD_CHAR_WORD = 1 << 7,     /* \w */
  BD_CHAR_CAPITAL = 1 << 8,
  BD_CHAR_LETTER = 1 << 9,    /* \p{L} */
  BD_CHAR_NUMBER = 1 << 10,   /* \p{N} */
  BD_CHAR_UNSTABLE = 1 << 11, /* NFC may change it, move it or join it to an earlier character */
};

enum {
  BD_GRAPHEME_CONTROL = 1 << 0,
  BD_GRAPHEME_EXTENDS = 1 << 1,
  BD_GRAPHEME_PREPENDS = 1 << 2,
  BD_GRAPHEME_PICTOGRAPH = 1 << 3,
  BD_GRAPHEME_IN_PICTOGRAPH = 1 << 4, /* may stand between one and the joiner that leads to the next */
  BD_GRAPHEME_CONSONANT = 1 << 5,
  BD_GRAPHEME_LINKS = 1 << 6,       /* two consonants */
  BD_GRAPHEME_IN_CONJUNCT = 1 << 7, /* may stand between them */
};

/* BD_CHAR_ and BD_GRAPHEME_ flags by code point, filled by bd_unicode_prepare. */
extern uint16_t bd_char_classes[0x110000];
extern uint8_t bd_grapheme_classes[0x110000];

/* Any thread may call it, any number of times. */
void bd_unicode_prepare(void);

/* For a BD_CHAR_CAPITAL: the first character of its lower case. */
int32_t bd_char_lower(int32_t capital);

enum { BD_MOST_PARTS = 4 };

/* For a BD_CHAR_DECOMPOSES. */
int bd_decompose_known(int32_t code, int32_t parts[BD_MOST_PARTS]);

/* Writes the canonical decomposition, and gives its length. */
static inline int bd_char_decompose(int32_t code, int32_t parts[BD_MOST_PARTS]) {
  parts[0] = code;
  return bd_char_classes[code] & BD_CHAR_DECOMPOSES ? bd_decompose_known(code, parts) : 1;
}

/* For a character that does not decompose. */
int bd_combining_class(int32_t code);

bool bd_utf8_is_valid(bd_text text);

/* Fails with BD_ERR_INPUT and the offset of the first bad byte. Everything below needs text that has passed. */
bd_status bd_utf8_check(bd_text text);

static inline bool bd_utf8_continues(char byte) { return (byte & 0xc0) == 0x80; }

/* Reads one character and steps over it. */
static inline int32_t bd_utf8_next(const char **at) {
  const uint8_t *b = (const uint8_t *)*at;
  if (b[0] < 0x80) return *at += 1, b[0];
  if (b[0] < 0xe0) return *at += 2, (b[0] & 0x1f) << 6 | (b[1] & 0x3f);
  if (b[0] < 0xf0) return *at += 3, (b[0] & 0x0f) << 12 | (b[1] & 0x3f) << 6 | (b[2] & 0x3f);
  return *at += 4, (b[0] & 0x07) << 18 | (b[1] & 0x3f) << 12 | (b[2] & 0x3f) << 6 | (b[3] & 0x3f);
}

/* Where the character that holds the byte at `offset` starts. */
static inline size_t bd_utf8_start(bd_text text, size_t offset) {
  while (offset < text.size && bd_utf8_continues(text.data[offset])) offset--;
  return offset;
}

/* The flags of the character that holds the byte at `offset`, or none outside the text. */
unsigned bd_class_at(bd_text text, size_t offset);

/* Where the white space that ends at `offset` starts, and where that which starts there ends. */
size_t bd_skip_spaces_back(bd_text text, size_t offset);
size_t bd_skip_spaces(bd_text text, size_t offset);

BD_END_C
