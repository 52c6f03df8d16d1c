/* Runs the stages over a text one window at a time, so that what truncation drops is never worked on. */
#include "text/pipeline.h"

enum {
  WINDOW_BYTES_PER_TOKEN = 4, /* a little under English's, so that windows shrink as the limit nears */
  SMALLEST_WINDOW = 32,
};

static const int64_t NO_LIMIT = INT64_MAX / 2 / WINDOW_BYTES_PER_TOKEN; /* whose window does not overflow */

/* A segment is the text between two raw added tokens. */
typedef struct {
  const bd_tokenizer *tokenizer;
  bd_buffer *segment; /* as far as it has been normalised */
  bd_added_cursor in_segment;
  bd_ids ids;
  bd_trace *trace; /* or NULL */
  bd_buffer work;  /* the model's */
  bool after_word; /* and not after an added token, or at the start */

  /* The reference cuts a pair by lengths that it counts only to the end of the first word that reaches the limit. */
  int64_t limit, length;
  bool full;
} encoder;

static inline bd_word next_word(const encoder *e, bd_split_kind kind, const char *at, const char *end) {
  const bd_splitter *splitter = &e->tokenizer->splitter;
  switch (kind) {
    case BD_SPLIT_BERT: return bd_next_bert_word(at, end);
    case BD_SPLIT_GPT2: return bd_next_gpt2_word(splitter, at, end, !e->after_word);
    case BD_SPLIT_QWEN2: return bd_next_qwen2_word(splitter, at, end);
    default: return bd_next_metaspace_word(splitter, at, end);
  }
}

static inline void encode_word(encoder *e, bd_split_kind kind, const bd_word *word, const char *end) {
  const bd_tokenizer *t = e->tokenizer;
  const bd_text rest = {word->start, end - word->start};
  if (kind == BD_SPLIT_METASPACE)
    bd_unigram_encode(&t->unigram, word, &e->work, &e->ids, e->trace);
  else if (kind != BD_SPLIT_BERT)
    bd_bpe_encode(&t->bpe, word, &e->work, &e->ids, e->trace);
  else if (e->trace)
    bd_wordpiece_trace(&t->wordpiece, rest, word->body.size, &e->ids, e->trace);
  else
    bd_wordpiece_encode(&t->wordpiece, rest, word->body.size, &e->ids);
  if (e->trace) e->trace->word++;
}

static inline size_t encode_words_of(encoder *e, bd_split_kind kind, bd_text text, size_t horizon) {
  const char *at = text.data, *const end = at + text.size;
  while (at < end) {
    const bd_word word = next_word(e, kind, at, end);
    at = word.body.data + word.body.size;
    if ((size_t)(at - text.data) >= horizon || word.start == end) return word.start - text.data;
    encode_word(e, kind, &word, end);
    e->after_word = true;
    if (e->ids.count < e->limit) continue;
    e->length = bd_min(e->length, e->ids.count);
    if ((e->full = bd_ids_overflowed(&e->ids))) break;
  }
  return at - text.data;
}

/* Returns how many bytes it took: unless the text is `complete`, it leaves words that may yet change. */
BD_OWN_COPY static size_t encode_words(encoder *e, bd_text text, bool complete) {
  const bd_splitter *splitter = &e->tokenizer->splitter;
  if (e->full) return 0;
  const size_t horizon = complete ? SIZE_MAX : bd_split_horizon(splitter, text);
  return splitter->kind == BD_SPLIT_BERT ? encode_words_of(e, BD_SPLIT_BERT, text, horizon)
                                         : encode_words_of(e, splitter->kind, text, horizon);
}

static void push_added(encoder *e, const bd_added_match *found) {
  bd_ids_push(&e->ids, e->trace, found->id, found->source);
  e->after_word = false;
  if (!e->trace) return;
  if (e->tokenizer->template.trims_offsets) bd_trace_added(e->trace, e->ids.count - 1, found->source);
  e->trace->word++;
}

/* Up to where the start of a segment holds all that decides on an added token: its pattern, the spaces that it may
 * take, and the next character. */
static size_t settled_size(const bd_added_set *added, bd_text start) {
  if (!added->longest) return start.size;
  const size_t solid = bd_skip_spaces_back(start, start.size);
  return solid > added->longest ? bd_utf8_start(start, solid - added->longest) : 0;
}

static bd_status extend_segment(encoder *e, bd_text raw, bool complete) {
  const bd_normalizer *normalizer = &e->tokenizer->normalizer;
  const bd_added_set *added = &e->tokenizer->normalized_tokens[normalizer->lowercase_first];
  BD_CHECK(bd_normalizer_apply(normalizer, raw, e->segment, e->trace));
  const bd_text text = {e->segment->data, e->segment->size};
  const size_t settled = complete ? text.size : settled_size(added, text);

  bd_added_cursor *cursor = &e->in_segment;
  for (bd_added_match found; !e->full && bd_added_next(added, text, settled, cursor, &found);) {
    encode_words(e, found.before, true);
    push_added(e, &found);
  }
  if (cursor->taken < settled)
    cursor->taken += encode_words(e, (bd_text){text.data + cursor->taken, settled - cursor->taken}, complete);
  if (complete) {
    e->segment->size = 0;
    if (e->trace) e->trace->origins.size = 0;
    *cursor = (bd_added_cursor){0};
  }
  return BD_OK;
}

/* At least as large as the unfinished word, so that reading that again and again adds up to linear time. */
static size_t window_size(const encoder *e) {
  const int64_t unfinished = e->segment->size - e->in_segment.taken;
  return SMALLEST_WINDOW + bd_max(unfinished, WINDOW_BYTES_PER_TOKEN * (e->limit - e->ids.count));
}

static bd_status encode_windows(encoder *e, bd_text text) {
  bd_added_cursor cursor = {0};
  for (size_t end = 0; end < text.size && !e->full;) {
    end = bd_normalizer_next_seam(&e->tokenizer->normalizer, text, cursor.taken + window_size(e));
    for (bd_added_match found; bd_added_next(&e->tokenizer->raw_tokens, text, end, &cursor, &found);) {
      BD_CHECK(extend_segment(e, found.before, true));
      push_added(e, &found);
      if (e->full) return BD_OK;
    }
    if (cursor.taken >= end) continue;
    BD_CHECK(extend_segment(e, (bd_text){text.data + cursor.taken, end - cursor.taken}, end == text.size));
    cursor.taken = end;
  }
  return BD_OK;
}

static bd_status encode_text(encoder *e, bd_text text) {
  bd_status status = BD_OK;
  e->segment->size = 0;
  e->length = INT64_MAX;
  BD_TRY(bd_utf8_check(text));
  BD_TRY(encode_windows(e, text));
  BD_TRY(bd_buffer_status(&e->work));
  e->length = bd_min(e->length, e->ids.count);
done:
  bd_buffer_free(&e->work);
  return status;
}

static bd_status check_limit(const bd_form *form, int limit) {
  if (limit >= form->count) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "a limit of %d tokens has no room for the %d special ones", limit, form->count);
}

/* Gives the next place. `types` may be NULL. */
static int put_specials(const bd_specials *specials, int32_t *ids, int32_t *types, int place) {
  for (int i = 0; i < specials->count; i++) {
    ids[place + i] = specials->ids[i];
    if (types) types[place + i] = specials->types[i];
  }
  return place + specials->count;
}

bd_status bd_tokenize(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, int32_t *ids, int limit,
                      int *count, bool *truncated) {
  const bd_form *form = &tokenizer->template.forms[false];
  BD_CHECK(check_limit(form, limit));
  const int start = put_specials(&form->frame.before, ids, NULL, 0), room = limit - form->count;
  encoder e = {tokenizer, scratch, .ids = {ids + start, .room = room}, .limit = room};
  BD_CHECK(encode_text(&e, text));
  *count = put_specials(&form->frame.after, ids, NULL, start + bd_min(e.ids.count, room));
  *truncated = bd_ids_overflowed(&e.ids);
  return BD_OK;
}

/* The shorter text, or of two equals the first, keeps up to half of the room, and the other has the rest. */
static void cut_longest_first(const encoder texts[2], int room, int kept[2]) {
  const bool shorter = texts[1].length < texts[0].length;
  kept[shorter] = bd_min(texts[shorter].length, room / 2);
  kept[!shorter] = bd_min(texts[!shorter].length, room - kept[shorter]);
}

static int put_type(int32_t type, int32_t *types, int place, int count) {
  for (int i = 0; i < count; i++) types[place + i] = type;
  return place + count;
}

bd_status bd_tokenize_pair(const bd_tokenizer *tokenizer, bd_text first, bd_text second, bd_buffer *scratch,
                           int32_t *ids, int32_t *types, int limit, int *count, bool *truncated) {
  const bd_form *form = &tokenizer->template.forms[true];
  const bd_frame *frame = &form->frame;
  BD_CHECK(check_limit(form, limit));
  const int start = frame->before.count, room = limit - form->count;
  /* The second text's ids wait in `types`. */
  encoder texts[] = {{tokenizer, scratch, .ids = {ids + start, .room = room}, .limit = limit},
                     {tokenizer, scratch, .ids = {types, .room = room}, .limit = limit}};
  BD_CHECK(encode_text(&texts[0], first));
  BD_CHECK(encode_text(&texts[1], second));
  *truncated = texts[0].ids.count + texts[1].ids.count > room;
  int kept[2];
  cut_longest_first(texts, room, kept);
  memcpy(ids + start + kept[0] + frame->between.count, types, kept[1] * sizeof *ids);

  int place = put_specials(&frame->before, ids, types, 0);
  place = put_type(frame->first_type, types, place, kept[0]);
  place = put_specials(&frame->between, ids, types, place);
  place = put_type(frame->second_type, types, place, kept[1]);
  *count = put_specials(&frame->after, ids, types, place);
  return BD_OK;
}

bd_status bd_tokenize_spans(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, bd_buffer *spans) {
  if (text.size > INT32_MAX) return bd_fail(BD_ERR_INPUT, "a text of %zu bytes is too long for offsets", text.size);
  bd_status status = BD_OK;
  bd_trace trace = {text, scratch, spans, .earlier_bytes = spans->size};
  encoder e = {tokenizer, scratch, .ids = {.room = NO_LIMIT}, .trace = &trace, .limit = NO_LIMIT};
  BD_TRY(encode_text(&e, text));
  BD_TRY(bd_trace_finish(&trace));
  if (tokenizer->template.trims_offsets)
    bd_trace_trim(&trace, tokenizer->spellings, tokenizer->template.keeps_prefix_space);
done:
  bd_trace_free(&trace);
  return status;
}

void bd_tokenizer_force_lower_case(bd_tokenizer *tokenizer) {
  tokenizer->normalizer.lowercase_first |= !tokenizer->normalizer.lowercase_last;
}

const bd_frame *bd_tokenizer_frame(const bd_tokenizer *tokenizer, bool pair) {
  return &tokenizer->template.forms[pair].frame;
}

int32_t bd_tokenizer_size(const bd_tokenizer *tokenizer) { return tokenizer->size; }

int32_t bd_tokenizer_mask_id(const bd_tokenizer *tokenizer) { return tokenizer->mask_id; }

bd_text bd_tokenizer_token(const bd_tokenizer *tokenizer, int32_t id) {
  return id >= 0 && id < tokenizer->size && tokenizer->spellings[id].data ? tokenizer->spellings[id] : (bd_text){"", 0};
}
