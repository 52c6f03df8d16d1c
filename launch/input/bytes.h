/* Searching in runs of bytes. */
#pragma once

#include <string.h>

#include "base/common.h"

static inline bd_text bd_text_of(const char *string) { return (bd_text){string, strlen(string)}; }

static inline bool bd_is_space(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

static inline bool bd_same_bytes(bd_text a, bd_text b) { return a.size == b.size && !memcmp(a.data, b.data, a.size); }

static inline bool bd_starts_with(bd_text text, const char *prefix) {
  return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static inline bd_text bd_text_part(bd_text text, size_t begin, size_t end) {
  return (bd_text){text.data + begin, end - begin};
}

/* The offset of the first `byte` at or after `from`, or else the size. */
static inline size_t bd_find_byte(bd_text text, size_t from, char byte) {
  const char *found = memchr(text.data + from, byte, text.size - from);
  return found ? (size_t)(found - text.data) : text.size;
}

/* The sum is 32 bits wide so that it vectorises well; no row is longer than that. */
static inline int bd_count_byte(bd_text text, char byte) {
  int count = 0;
  for (size_t i = 0; i < text.size; i++) count += text.data[i] == byte;
  return count;
}

static inline bd_text bd_trim(bd_text text) {
  while (text.size && bd_is_space(text.data[0])) text = bd_text_part(text, 1, text.size);
  while (text.size && bd_is_space(text.data[text.size - 1])) text.size--;
  return text;
}
