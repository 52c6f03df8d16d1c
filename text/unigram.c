#include "text/unigram.h"

#include <math.h>

enum { MAY_BE_TOKEN = 1, MAY_GO_ON = 2, UNKNOWN_PENALTY = 10, SMALLEST_RING = 4096 };

/* Extends `hash`, which starts as 0, by the next character. */
static uint8_t *next_hint(const bd_unigram *unigram, uint64_t *hash, const char **at) {
  *hash = ((*hash ^ *hash >> 32) + bd_utf8_next(at) + 1) * 0x9e3779b97f4a7c15U;
  return &unigram->hints[*hash >> unigram->hint_shift];
}

bd_status bd_unigram_init(bd_unigram *unigram, bd_arena *arena, const bd_vocabulary *vocabulary, const double *scores,
                          int32_t unknown) {
  if ((size_t)unknown >= vocabulary->count)
    return bd_fail(BD_ERR_MODEL, "the vocabulary of %zu tokens lacks the unknown id %d", vocabulary->count, unknown);
  const bd_token *const end = vocabulary->tokens + vocabulary->count;
  size_t bytes = 0, longest = 0;
  double lowest = INFINITY;
  for (const bd_token *token = vocabulary->tokens; token < end; token++) {
    bytes += token->spelling.size;
    longest = bd_max(longest, token->spelling.size);
    if (scores[token->id] < lowest) lowest = scores[token->id];
  }
  if (longest > UINT16_MAX) return bd_fail(BD_ERR_MODEL, "a Unigram token of %zu bytes is not supported", longest);
  size_t ring = SMALLEST_RING;
  while (ring <= longest) ring *= 2;
  int bits = 8;
  while (UINT64_C(1) << bits < bytes) bits++;
  *unigram =
      (bd_unigram){vocabulary->ids, scores, unknown, lowest - UNKNOWN_PENALTY, .hint_shift = 64 - bits, .ring = ring};
  BD_CHECK(BD_NEW(arena, unigram->hints, UINT64_C(1) << bits));
  for (const bd_token *token = vocabulary->tokens; token < end; token++) {
    uint64_t hash = 0;
    for (const char *at = token->spelling.data, *stop = at + token->spelling.size; at < stop;) {
      uint8_t *hint = next_hint(unigram, &hash, &at);
      *hint |= at < stop ? MAY_GO_ON : MAY_BE_TOKEN;
    }
  }
  return BD_NEW(arena, unigram->whole, vocabulary->count);
}

typedef struct {
  double score;
  int32_t id; /* of the last token */
} path;

/* For each place, the best way to spell the word up to it. A word may be megabytes long, so only sizes are kept for
 * all places, and the rest in a ring that reaches further than any token. */
typedef struct {
  uint16_t *sizes; /* of the last token; 0 until one is found */
  path *ring;      /* by place & mask */
  size_t mask;
} paths;

static inline void offer(paths p, size_t from, size_t size, int32_t id, double score) {
  const size_t to = from + size;
  score += p.ring[from & p.mask].score;
  if (p.sizes[to] && !(score > p.ring[to & p.mask].score)) return;
  p.sizes[to] = size;
  p.ring[to & p.mask] = (path){score, id};
}

/* Offers each token that starts `rest`, and the unknown one if none is its first character. */
static void extend_path(const bd_unigram *unigram, paths p, size_t from, bd_text rest, size_t first_size) {
  const uint64_t head = bd_lexicon_head(rest);
  bool known = false;
  uint64_t hash = 0;
  uint8_t hint = MAY_GO_ON;
  for (const char *at = rest.data; at < rest.data + rest.size && hint & MAY_GO_ON;) {
    hint = *next_hint(unigram, &hash, &at);
    if (!(hint & MAY_BE_TOKEN)) continue;
    const bd_lexicon_slot *slot = bd_lexicon_probe_start(&unigram->ids, rest.data, at - rest.data, head);
    if (!slot->key) continue;
    offer(p, from, slot->size, slot->value, unigram->scores[slot->value]);
    known |= slot->size == first_size;
  }
  if (!known) offer(p, from, first_size, unigram->unknown, unigram->unknown_score);
}

static void find_paths(const bd_unigram *unigram, bd_text text, paths p) {
  memset(p.sizes, 0, (text.size + 1) * sizeof *p.sizes);
  p.ring[0].score = 0;
  for (const char *at = text.data, *next = at, *end = at + text.size; at < end; at = next) {
    bd_utf8_next(&next);
    extend_path(unigram, p, at - text.data, (bd_text){at, end - at}, next - at);
  }
}

/* Moves each size on the best path from the place where its token ends to that where it starts. */
static void turn_around(uint16_t *sizes, size_t end) {
  for (uint16_t size = sizes[end]; end > 0;) {
    end -= size;
    const uint16_t earlier = sizes[end];
    sizes[end] = size;
    size = earlier;
  }
}

static int32_t look_up(const bd_unigram *unigram, bd_text text, size_t start, size_t end) {
  const int32_t id = bd_lexicon_get(&unigram->ids, (bd_text){text.data + start, end - start});
  return id < 0 ? unigram->unknown : id;
}

/* After turn_around. The ring still has the ids, unless the word has gone round it. */
static inline int32_t token_at(const bd_unigram *unigram, bd_text text, paths p, size_t start) {
  const size_t end = start + p.sizes[start];
  return text.size <= p.mask ? p.ring[end].id : look_up(unigram, text, start, end);
}

void bd_unigram_encode(const bd_unigram *unigram, const bd_word *word, bd_buffer *work, bd_ids *ids, bd_trace *trace) {
  const size_t size = word->prefix.size + word->body.size;
  const size_t places = bd_min(unigram->ring, size + 1);
  path *ring = bd_buffer_reserve(work, places * sizeof *ring + (size + 1) * sizeof(uint16_t) + size);
  if (!ring) return;
  const paths p = {(uint16_t *)(ring + places), ring, unigram->ring - 1};
  const bd_text text = bd_word_spell(word, (char *)(p.sizes + size + 1));

  const int32_t whole = bd_lexicon_get(&unigram->ids, text);
  if (whole >= 0 && atomic_load_explicit(&unigram->whole[whole], memory_order_relaxed)) {
    bd_ids_push(ids, trace, whole, bd_word_source(word, 0, size));
    return;
  }
  find_paths(unigram, text, p);
  turn_around(p.sizes, size);
  if (whole >= 0 && p.sizes[0] == size) atomic_store_explicit(&unigram->whole[whole], true, memory_order_relaxed);
  for (size_t at = 0, end; at < size; at = end) {
    int32_t id = token_at(unigram, text, p, at);
    end = at + p.sizes[at];
    if (id == unigram->unknown) { /* Neighbours fuse, and the reference then looks the result up. */
      while (end < size && token_at(unigram, text, p, end) == id) end += p.sizes[end];
      id = look_up(unigram, text, at, end);
    }
    bd_ids_push(ids, trace, id, bd_word_source(word, at, end));
  }
}
