/* Runs the stages over a text one window at a time, so that what truncation drops is never worked on. */
#include "text/pipeline.h"
#include "text/split.h"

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
} encoder;

/* Returns how many bytes it took: unless the text is `complete`, it leaves a word that may go on. */
static size_t encode_words(encoder *e, bd_text text, bool complete) {
  const char *at = text.data, *const end = at + text.size;
  while (at < end && !bd_ids_overflowed(&e->ids)) {
    const bd_text word = bd_next_word(at, end);
    at = word.data + word.size;
    if (at == end && !complete) return word.data - text.data;
    const bd_text rest = {word.data, end - word.data};
    if (e->trace)
      bd_wordpiece_trace(&e->tokenizer->model, rest, word.size, &e->ids, e->trace);
    else
      bd_wordpiece_encode(&e->tokenizer->model, rest, word.size, &e->ids);
  }
  return at - text.data;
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
  for (bd_added_match found; !bd_ids_overflowed(&e->ids) && bd_added_next(added, text, settled, cursor, &found);) {
    encode_words(e, found.before, true);
    bd_ids_push(&e->ids, e->trace, found.id, found.source);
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
  return SMALLEST_WINDOW + bd_max(unfinished, WINDOW_BYTES_PER_TOKEN * (e->ids.room - e->ids.count));
}

static bd_status encode_text(encoder *e, bd_text text) {
  bd_added_cursor cursor = {0};
  for (size_t end = 0; end < text.size && !bd_ids_overflowed(&e->ids);) {
    end = bd_normalizer_next_seam(text, cursor.taken + window_size(e));
    for (bd_added_match found; bd_added_next(&e->tokenizer->raw_tokens, text, end, &cursor, &found);) {
      BD_CHECK(extend_segment(e, found.before, true));
      bd_ids_push(&e->ids, e->trace, found.id, found.source);
      if (bd_ids_overflowed(&e->ids)) return BD_OK;
    }
    if (cursor.taken >= end) continue;
    BD_CHECK(extend_segment(e, (bd_text){text.data + cursor.taken, end - cursor.taken}, end == text.size));
    cursor.taken = end;
  }
  return BD_OK;
}

bd_status bd_tokenize(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, int32_t *ids, int limit,
                      int *count, bool *truncated) {
  const bd_template *template = &tokenizer->template;
  if (limit < template->count)
    return bd_fail(BD_ERR_USAGE, "a limit of %d tokens has no room for the %d special ones", limit, template->count);
  BD_CHECK(bd_utf8_check(text));

  scratch->size = 0;
  encoder e = {tokenizer, scratch, .ids = {ids + template->leading, .room = limit - template->count}};
  BD_CHECK(encode_text(&e, text));
  const int kept = bd_min(e.ids.count, e.ids.room);
  bd_template_apply(template, ids, kept);
  *count = kept + template->count;
  *truncated = bd_ids_overflowed(&e.ids);
  return BD_OK;
}

bd_status bd_tokenize_spans(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, bd_buffer *spans) {
  if (text.size > INT32_MAX) return bd_fail(BD_ERR_INPUT, "a text of %zu bytes is too long for offsets", text.size);
  BD_CHECK(bd_utf8_check(text));

  bd_status status = BD_OK;
  scratch->size = 0;
  bd_trace trace = {text, scratch, spans, .earlier_bytes = spans->size};
  encoder e = {tokenizer, scratch, .ids = {.room = NO_LIMIT}, .trace = &trace};
  BD_TRY(encode_text(&e, text));
  BD_TRY(bd_trace_finish(&trace));
done:
  bd_trace_free(&trace);
  return status;
}

void bd_tokenizer_force_lower_case(bd_tokenizer *tokenizer) { tokenizer->normalizer.lowercase_first = true; }

int bd_tokenizer_special_count(const bd_tokenizer *tokenizer) { return tokenizer->template.count; }

int bd_tokenizer_leading_count(const bd_tokenizer *tokenizer) { return tokenizer->template.leading; }

int32_t bd_tokenizer_size(const bd_tokenizer *tokenizer) { return tokenizer->size; }

int32_t bd_tokenizer_mask_id(const bd_tokenizer *tokenizer) { return tokenizer->mask_id; }

bd_text bd_tokenizer_token(const bd_tokenizer *tokenizer, int32_t id) {
  return id >= 0 && id < tokenizer->size && tokenizer->spellings[id].data ? tokenizer->spellings[id] : (bd_text){"", 0};
}
