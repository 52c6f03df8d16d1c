/* A hash table from strings to numbers, made for finding the longest key that starts a UTF-8 text. */
#pragma once

#include <endian.h>
#include <string.h>

#include "base/arena.h"
#include "text/unicode.h"

typedef struct {
  uint64_t head;   /* the first 8 bytes, so that most words are compared without touching `key` */
  const char *key; /* NULL in a free slot */
  uint32_t size;
  int32_t value;
} bd_lexicon_slot;

enum { BD_LEXICON_OPENINGS = 4096 };

typedef struct {
  bd_lexicon_slot *slots;
  size_t mask, count;
  uint32_t *longest; /* [BD_LEXICON_OPENINGS] bounds the size of keys by their first two bytes */
} bd_lexicon;

bd_status bd_lexicon_init(bd_lexicon *lexicon, bd_arena *arena, size_t most_keys);

/* Replaces an earlier value. `key` must outlive the lexicon. */
void bd_lexicon_put(bd_lexicon *lexicon, bd_text key, int32_t value);

/* -1 if there is no such key. */
int32_t bd_lexicon_get(const bd_lexicon *lexicon, bd_text key);

static inline uint64_t bd_lexicon_head(bd_text text) {
  uint64_t head = 0;
  if (text.size >= sizeof head) {
    memcpy(&head, text.data, sizeof head);
    return le64toh(head);
  }
  for (size_t i = text.size; i-- > 0;) head = head << 8 | (uint8_t)text.data[i];
  return head;
}

static inline size_t bd_lexicon_opening(uint64_t head) {
  return ((head & 0xff) << 6 ^ (head >> 8 & 0xff)) % BD_LEXICON_OPENINGS;
}

/* The slot that holds `key`, or the free one that would. `head` has no bytes beyond the key's. */
static inline bd_lexicon_slot *bd_lexicon_probe(const bd_lexicon *lexicon, bd_text key, uint64_t head) {
  const bool is_long = key.size > sizeof head;
  uint64_t tail = 0;
  if (is_long) memcpy(&tail, key.data + key.size - sizeof tail, sizeof tail);
  const uint64_t mixed = head + tail * 0xbf58476d1ce4e5b9U;
  for (size_t index = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15U >> 36;; index++) {
    bd_lexicon_slot *slot = &lexicon->slots[index & lexicon->mask];
    if (!slot->key) return slot;
    if (slot->head == head && slot->size == key.size && (!is_long || !memcmp(slot->key, key.data, key.size)))
      return slot;
  }
}

/* The same for the first `size` bytes, at least one, of a text whose head is `head`. */
static inline const bd_lexicon_slot *bd_lexicon_probe_start(const bd_lexicon *lexicon, const char *text, size_t size,
                                                            uint64_t head) {
  const uint64_t own_bytes = UINT64_MAX >> (64 - 8 * bd_min(size, sizeof head));
  return bd_lexicon_probe(lexicon, (bd_text){text, size}, head & own_bytes);
}

/* The longest key of 1 to `most` bytes that starts `text`, or NULL. Text beyond `most` only makes the load wider. */
static inline const bd_lexicon_slot *bd_lexicon_longest(const bd_lexicon *lexicon, bd_text text, size_t most) {
  const uint64_t head = bd_lexicon_head(text);
  for (size_t size = bd_min(most, bd_max(1, lexicon->longest[bd_lexicon_opening(head)])); size > 0; size--) {
    if (size < text.size && bd_utf8_continues(text.data[size])) continue;
    const bd_lexicon_slot *slot = bd_lexicon_probe_start(lexicon, text.data, size, head);
    if (slot->key) return slot;
  }
  return NULL;
}
