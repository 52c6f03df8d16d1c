#include "text/bpe.h"

#include "text/byte_level.h"

static bool occurs_in_utf8(int byte) { return byte < 0xc0 || (byte > 0xc1 && byte < 0xf5); }

static bd_status index_bytes(bd_bpe *bpe, bd_arena *arena, const bd_vocabulary *vocabulary, bool ignore_merges) {
  const bd_token *const end = vocabulary->tokens + vocabulary->count;
  int32_t id_count = 0;
  BD_CHECK(bd_lexicon_init(&bpe->ids, arena, vocabulary->count));
  for (const bd_token *token = vocabulary->tokens; token < end; token++) {
    char *bytes;
    BD_CHECK(BD_NEW(arena, bytes, token->spelling.size + 1));
    const int64_t size = bd_unspell_bytes(token->spelling, bytes);
    if (size > 0) bd_lexicon_put(&bpe->ids, (bd_text){bytes, size}, token->id);
    id_count = bd_max(id_count, token->id + 1);
    bpe->longest_token = bd_max(bpe->longest_token, size);
  }
  BD_CHECK(BD_NEW(arena, bpe->whole, id_count));
  for (const bd_token *token = vocabulary->tokens; token < end; token++)
    atomic_init(&bpe->whole[token->id], ignore_merges);
  return BD_OK;
}

static bd_text key_of(const int32_t pair[2]) { return (bd_text){(const char *)pair, 2 * sizeof *pair}; }

/* A merge is written as two tokens in a list, or in one string with a space between them. */
static bool read_halves(const bd_json *merge, bd_text halves[2]) {
  if (merge->type == BD_JSON_STRING) {
    const bd_text both = merge->string;
    const char *space = memchr(both.data, ' ', both.size);
    if (!space) return false;
    halves[0] = (bd_text){both.data, space - both.data};
    halves[1] = (bd_text){space + 1, both.size - halves[0].size - 1};
    return true;
  }
  if (merge->type != BD_JSON_ARRAY || merge->count != 2) return false;
  halves[0] = merge->first->string;
  halves[1] = merge->first->next->string;
  return merge->first->type == BD_JSON_STRING && merge->first->next->type == BD_JSON_STRING;
}

static bool read_merge(const bd_json *stated, const bd_lexicon *ids, bd_buffer *joined, bd_merge *merge) {
  bd_text halves[2];
  if (!read_halves(stated, halves)) return false;
  joined->size = 0;
  for (int i = 0; i < 2; i++) {
    merge->pair[i] = bd_lexicon_get(ids, halves[i]);
    bd_buffer_append(joined, halves[i].data, halves[i].size);
  }
  merge->id = bd_lexicon_get(ids, (bd_text){joined->data, joined->size});
  return merge->pair[0] >= 0 && merge->pair[1] >= 0 && merge->id >= 0;
}

static bd_status read_merges(bd_bpe *bpe, bd_arena *arena, const bd_lexicon *ids, bd_settings *model) {
  const bd_json *list = bd_settings_require(model, "merges", BD_JSON_ARRAY);
  if (list->count >= BD_MAX_IDS) bd_settings_fail(model, "%zu merges are too many", list->count);
  BD_CHECK(model->status);
  BD_CHECK(BD_NEW(arena, bpe->merges, list->count));
  BD_CHECK(bd_lexicon_init(&bpe->ranks, arena, list->count));
  bd_buffer joined = {0};
  int32_t rank = 0;
  BD_JSON_EACH (stated, list) {
    if (!read_merge(stated, ids, &joined, &bpe->merges[rank]))
      bd_settings_fail(model, "merge %d is not two tokens of the vocabulary that make a third", rank);
    bd_lexicon_put(&bpe->ranks, key_of(bpe->merges[rank].pair), rank);
    rank++;
  }
  const bd_status status = bd_buffer_status(&joined);
  bd_buffer_free(&joined);
  return status == BD_OK ? model->status : status;
}

static const uint32_t NO_RANK = BD_MAX_IDS - 1;

static uint32_t rank_of(const bd_bpe *bpe, int32_t left, int32_t right) {
  const int32_t pair[] = {left, right};
  const bd_lexicon_slot *slot = bd_lexicon_probe(&bpe->ranks, key_of(pair), bd_lexicon_head(key_of(pair)));
  return slot->key ? (uint32_t)slot->value : NO_RANK;
}

bd_status bd_bpe_init(bd_bpe *bpe, bd_arena *arena, const bd_vocabulary *vocabulary, bd_settings *model,
                      bool ignore_merges) {
  BD_CHECK(read_merges(bpe, arena, &vocabulary->ids, model));
  BD_CHECK(index_bytes(bpe, arena, vocabulary, ignore_merges));
  for (int byte = 0; byte <= UINT8_MAX; byte++) {
    bpe->byte_ids[byte] = bd_lexicon_get(&bpe->ids, (bd_text){&(char){(char)byte}, 1});
    if (bpe->byte_ids[byte] < 0 && occurs_in_utf8(byte))
      bd_settings_fail(model, "BPE with no token for byte 0x%02X is not supported", byte);
  }
  BD_CHECK(BD_NEW(arena, bpe->byte_pair_ranks, UINT16_MAX + 1));
  for (int pair = 0; pair <= UINT16_MAX; pair++)
    bpe->byte_pair_ranks[pair] = rank_of(bpe, bpe->byte_ids[pair >> 8], bpe->byte_ids[pair & UINT8_MAX]);
  return model->status;
}

/* Kept at the place of its first byte. */
typedef struct {
  int32_t id;
  uint32_t size, previous_size;
} symbol;

/* A bid is a merge's rank above its place, so the least is the one to make. They meet in a tournament tree, which
 * keeps a word of any length near linear time: node i holds the lesser of nodes 2i and 2i + 1. */
enum { PLACE_BITS = 40 };
static const uint64_t NO_BID = UINT64_MAX;

typedef struct {
  const bd_bpe *bpe;
  size_t size;
  uint64_t *tree;  /* [2 size], whose second half is by place */
  symbol *symbols; /* [size] */
} merger;

static uint64_t lesser(uint64_t a, uint64_t b) { return a < b ? a : b; }

static uint64_t bid_of(uint64_t rank, size_t place) { return rank << PLACE_BITS | place; }

static uint64_t bid_at(const merger *m, size_t place) {
  const size_t next = place + m->symbols[place].size;
  return next == m->size ? NO_BID : bid_of(rank_of(m->bpe, m->symbols[place].id, m->symbols[next].id), place);
}

static void set_bid(const merger *m, size_t place, uint64_t bid) {
  for (size_t node = m->size + place; node > 1; node /= 2) {
    m->tree[node] = bid;
    bid = lesser(bid, m->tree[node ^ 1]);
  }
  m->tree[1] = bid;
}

static void merge_all(const merger *m, const uint8_t *bytes) {
  for (size_t i = 0; i < m->size; i++) m->symbols[i] = (symbol){m->bpe->byte_ids[bytes[i]], 1, 1};
  for (size_t i = 0; i + 1 < m->size; i++)
    m->tree[m->size + i] = bid_of(m->bpe->byte_pair_ranks[bytes[i] << 8 | bytes[i + 1]], i);
  m->tree[2 * m->size - 1] = NO_BID;
  for (size_t node = m->size - 1; node > 0; node--) m->tree[node] = lesser(m->tree[2 * node], m->tree[2 * node + 1]);

  while (m->tree[1] >> PLACE_BITS != NO_RANK) {
    const size_t place = m->tree[1] & ((UINT64_C(1) << PLACE_BITS) - 1);
    symbol *left = &m->symbols[place];
    const size_t right = place + left->size;
    left->id = m->bpe->merges[m->tree[1] >> PLACE_BITS].id;
    left->size += m->symbols[right].size;
    if (place + left->size < m->size) left[left->size].previous_size = left->size;
    set_bid(m, right, NO_BID);
    set_bid(m, place, bid_at(m, place));
    if (place) set_bid(m, place - left->previous_size, bid_at(m, place - left->previous_size));
  }
}

enum { BYTES_PER_PLACE = 2 * sizeof(uint64_t) + sizeof(symbol), WINDOW_BYTES = 8 << 10 };

/* `work` has room for `size` places. */
static const symbol *merge_bytes(const bd_bpe *bpe, const char *bytes, size_t size, uint64_t *work) {
  const merger m = {bpe, size, work, (symbol *)(work + 2 * size)};
  merge_all(&m, (const uint8_t *)bytes);
  return m.symbols;
}

/* Merges a window at a time, and keeps the tokens that are not near its end. That gives the whole word's tokens if, at
 * each seam, the two that meet stay apart when merged alone: the first merge across a seam would be made there too.
 * False if they do not. */
static bool push_by_windows(const bd_bpe *bpe, const bd_word *word, bd_text bytes, size_t window, uint64_t *work,
                            bd_ids *ids, bd_trace *trace) {
  size_t last_size = 0;
  for (size_t start = 0; start < bytes.size;) {
    const size_t size = bd_min(window, bytes.size - start), kept = start + size == bytes.size ? size : size - size / 16;
    const symbol *symbols = merge_bytes(bpe, bytes.data + start, size, work);
    const size_t seam = start, before = last_size, after = symbols->size;
    for (size_t at = 0; at < kept; at += last_size) {
      last_size = symbols[at].size;
      bd_ids_push(ids, trace, symbols[at].id, bd_word_source(word, start, start + last_size));
      start += last_size;
    }
    if (before + after > window) return false;
    if (before && merge_bytes(bpe, bytes.data + seam - before, before + after, work)->size != before) return false;
  }
  return true;
}

/* Merging takes BYTES_PER_PLACE for each byte, which is too much for a word of megabytes. */
__attribute__((noinline)) static void encode_long_word(const bd_bpe *bpe, const bd_word *word, bd_buffer *work,
                                                       bd_ids *ids, bd_trace *trace) {
  const size_t size = word->prefix.size + word->body.size;
  const int64_t count = ids->count;
  for (size_t window = WINDOW_BYTES;; window = bd_min(4 * window, size)) {
    char *room = bd_buffer_reserve(work, window * BYTES_PER_PLACE + size);
    if (!room) return;
    const bd_text bytes = bd_word_spell(word, room + window * BYTES_PER_PLACE);
    ids->count = count;
    if (push_by_windows(bpe, word, bytes, window, (uint64_t *)room, ids, trace)) return;
  }
}

void bd_bpe_encode(const bd_bpe *bpe, const bd_word *word, bd_buffer *work, bd_ids *ids, bd_trace *trace) {
  const size_t size = word->prefix.size + word->body.size;
  if (size > WINDOW_BYTES && size > bpe->longest_token) {
    encode_long_word(bpe, word, work, ids, trace);
    return;
  }
  char *room = bd_buffer_reserve(work, size * (BYTES_PER_PLACE + 1));
  if (!room) return;
  const bd_text bytes = bd_word_spell(word, room + size * BYTES_PER_PLACE);

  const int32_t id = bd_lexicon_get(&bpe->ids, bytes);
  if (id >= 0 && atomic_load_explicit(&bpe->whole[id], memory_order_relaxed)) {
    bd_ids_push(ids, trace, id, bd_word_source(word, 0, size));
    return;
  }
  const symbol *symbols = merge_bytes(bpe, bytes.data, size, (uint64_t *)room);
  if (id >= 0 && symbols->size == size) atomic_store_explicit(&bpe->whole[id], true, memory_order_relaxed);
  for (size_t at = 0; at < size; at += symbols[at].size)
    bd_ids_push(ids, trace, symbols[at].id, bd_word_source(word, at, at + symbols[at].size));
}
