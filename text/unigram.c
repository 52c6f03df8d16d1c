#include "text/unigram.h"

#include <math.h>

enum { MAY_BE_TOKEN = 1, MAY_GO_ON = 2, UNKNOWN_PENALTY = 10 };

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
  size_t bytes = 0;
  double lowest = INFINITY;
  for (const bd_token *token = vocabulary->tokens; token < end; token++) {
    bytes += token->spelling.size;
    if (scores[token->id] < lowest) lowest = scores[token->id];
  }
  int bits = 8;
  while (UINT64_C(1) << bits < bytes) bits++;
  *unigram = (bd_unigram){vocabulary->ids, scores, unknown, lowest - UNKNOWN_PENALTY, .hint_shift = 64 - bits};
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

/* The best way to spell the word up to one place: its score, and its last token, which has no size until one is found.
 */
typedef struct {
  double score;
  int32_t id;
  uint32_t size;
} path;

static void offer(path *from, size_t size, int32_t id, double score) {
  score += from->score;
  if (!from[size].size || score > from[size].score) from[size] = (path){score, id, size};
}

/* Offers each token that starts `rest`, and the unknown one if none is its first character. */
static void extend_path(const bd_unigram *unigram, path *from, bd_text rest, size_t first_size) {
  const uint64_t head = bd_lexicon_head(rest);
  bool known = false;
  uint64_t hash = 0;
  uint8_t hint = MAY_GO_ON;
  for (const char *at = rest.data; at < rest.data + rest.size && hint & MAY_GO_ON;) {
    hint = *next_hint(unigram, &hash, &at);
    if (!(hint & MAY_BE_TOKEN)) continue;
    const bd_lexicon_slot *slot = bd_lexicon_probe_start(&unigram->ids, rest.data, at - rest.data, head);
    if (!slot->key) continue;
    offer(from, slot->size, slot->value, unigram->scores[slot->value]);
    known |= slot->size == first_size;
  }
  if (!known) offer(from, first_size, unigram->unknown, unigram->unknown_score);
}

static void find_paths(const bd_unigram *unigram, bd_text text, path *paths) {
  memset(paths, 0, (text.size + 1) * sizeof *paths);
  for (const char *at = text.data, *next = at, *end = at + text.size; at < end; at = next) {
    bd_utf8_next(&next);
    extend_path(unigram, &paths[at - text.data], (bd_text){at, end - at}, next - at);
  }
}

/* Moves each token of the best path from the place where it ends to that where it starts. */
static void turn_around(path *paths, size_t size) {
  for (path token = paths[size]; size > 0;) {
    size -= token.size;
    const path earlier = paths[size];
    paths[size] = token;
    token = earlier;
  }
}

void bd_unigram_encode(const bd_unigram *unigram, const bd_word *word, bd_buffer *work, bd_ids *ids, bd_trace *trace) {
  const size_t size = word->prefix.size + word->body.size;
  path *paths = bd_buffer_reserve(work, (size + 1) * sizeof *paths + size);
  if (!paths) return;
  const bd_text text = bd_word_spell(word, (char *)(paths + size + 1));

  const int32_t whole = bd_lexicon_get(&unigram->ids, text);
  if (whole >= 0 && atomic_load_explicit(&unigram->whole[whole], memory_order_relaxed)) {
    bd_ids_push(ids, trace, whole, bd_word_source(word, 0, size));
    return;
  }
  find_paths(unigram, text, paths);
  turn_around(paths, size);
  if (whole >= 0 && paths->size == size) atomic_store_explicit(&unigram->whole[whole], true, memory_order_relaxed);
  for (size_t at = 0, end; at < size; at = end) {
    int32_t id = paths[at].id;
    end = at + paths[at].size;
    if (id == unigram->unknown) { /* Neighbours fuse, and the reference then looks the result up. */
      while (end < size && paths[end].id == id) end += paths[end].size;
      const int32_t fused = bd_lexicon_get(&unigram->ids, (bd_text){text.data + at, end - at});
      if (fused >= 0) id = fused;
    }
    bd_ids_push(ids, trace, id, bd_word_source(word, at, end));
  }
}
