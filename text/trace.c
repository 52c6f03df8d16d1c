#include "text/trace.h"

#include <stdlib.h>

#include "text/byte_level.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

typedef struct {
  int32_t origin;
  uint32_t place; /* in the run, before sorting */
  uint8_t size, combining_class;
  bool leads;
} mark;

static void append_origins(bd_trace *trace, int32_t first, int32_t step, size_t count) {
  int32_t *origins = bd_buffer_reserve(&trace->origins, count * sizeof *origins);
  if (!origins) return;
  for (size_t i = 0; i < count; i++) origins[i] = first + (int32_t)i * step;
  trace->origins.size += count * sizeof *origins;
}

void bd_trace_copy(bd_trace *trace, const char *from, size_t size) {
  append_origins(trace, from - trace->text.data, 1, size);
}

void bd_trace_write(bd_trace *trace, const char *character, size_t size) {
  append_origins(trace, character - trace->text.data, 0, size);
}

void bd_trace_mark(bd_trace *trace, const char *character, size_t size, int combining_class, bool leads) {
  const mark added = {character - trace->text.data, trace->marks.size / sizeof added, size, combining_class, leads};
  bd_buffer_append(&trace->marks, &added, sizeof added);
  if (leads) bd_buffer_append(&trace->leads, &added.origin, sizeof added.origin);
}

static int canonical_order(const void *left, const void *right) {
  const mark *a = left, *b = right;
  if (a->combining_class != b->combining_class) return a->combining_class - b->combining_class;
  return (a->place > b->place) - (a->place < b->place);
}

/* The reference moves marks but not their origins. After sorting, dropped accents included, each mark that leads takes
 * the next origin in the text's order, and any other shares the one before it. */
void bd_trace_end_marks(bd_trace *trace) {
  mark *marks = (mark *)trace->marks.data;
  const size_t count = trace->marks.size / sizeof *marks;
  if (count > 1 && bd_trace_status(trace) == BD_OK) {
    const int32_t *next_lead = (const int32_t *)trace->leads.data;
    int32_t origin = marks[0].origin;
    qsort(marks, count, sizeof *marks, canonical_order);
    for (size_t i = 0; i < count; i++) trace->origins.size -= marks[i].size * sizeof origin;
    for (size_t i = 0; i < count; i++) {
      if (marks[i].leads) origin = *next_lead++;
      append_origins(trace, origin, 0, marks[i].size);
    }
  }
  trace->marks.size = trace->leads.size = 0;
}

bd_status bd_trace_status(const bd_trace *trace) {
  BD_CHECK(bd_buffer_status(&trace->origins));
  BD_CHECK(bd_buffer_status(&trace->marks));
  return bd_buffer_status(&trace->leads);
}

void bd_trace_token(bd_trace *trace, int64_t index, int32_t id, bd_text source) {
  if (trace->spans->failed) return;
  trace->spans->size = trace->earlier_bytes + index * sizeof(bd_span);
  bd_span *span = bd_buffer_reserve(trace->spans, sizeof *span);
  if (!span) return;
  trace->spans->size += sizeof *span;
  if (trace->segment->size) {
    /* One byte of a character counts as all of it. */
    const int32_t *origins = (const int32_t *)trace->origins.data + (source.data - trace->segment->data);
    *span = (bd_span){id, origins[0], origins[source.size - 1] + 1, trace->word};
  } else {
    const int32_t start = source.data - trace->text.data;
    *span = (bd_span){id, start, start + source.size, trace->word};
  }
}

typedef struct {
  int32_t bytes, characters;
} position;

/* How many characters start before the offset. It may go back, since added tokens that take spaces may overlap. */
static int32_t move_to(position *at, const char *text, int32_t offset) {
  while (at->bytes < offset) at->characters += !bd_utf8_continues(text[at->bytes++]);
  while (at->bytes > offset) at->characters -= !bd_utf8_continues(text[--at->bytes]);
  return at->characters;
}

bd_status bd_trace_finish(bd_trace *trace) {
  BD_CHECK(bd_buffer_status(trace->spans));
  BD_CHECK(bd_buffer_status(&trace->added));
  position start = {0}, end = {0};
  for (size_t at = trace->earlier_bytes; at < trace->spans->size; at += sizeof(bd_span)) {
    bd_span *span = (bd_span *)(trace->spans->data + at);
    span->start = move_to(&start, trace->text.data, span->start);
    span->end = move_to(&end, trace->text.data, span->end);
  }
  return BD_OK;
}

typedef struct {
  int64_t index;
  int32_t leading, trailing; /* characters */
} margins;

static margins margins_of(int64_t index, bd_text token) {
  margins found = {.index = index};
  bool all_spaces = true;
  for (const char *at = token.data; at < token.data + token.size;) {
    const int32_t code = bd_utf8_next(&at);
    const bool is_space = code == BD_SPELT_SPACE || bd_char_classes[code] & BD_CHAR_SPACE;
    all_spaces &= is_space;
    found.leading += all_spaces;
    found.trailing = is_space ? found.trailing + 1 : 0;
  }
  return found;
}

void bd_trace_added(bd_trace *trace, int64_t index, bd_text source) {
  const margins added = margins_of(index, source);
  bd_buffer_append(&trace->added, &added, sizeof added);
}

void bd_trace_trim(bd_trace *trace, const bd_text *spellings, bool keeps_prefix_space) {
  const margins *added = (const margins *)trace->added.data;
  size_t added_left = trace->added.size / sizeof *added;
  const int64_t count = (trace->spans->size - trace->earlier_bytes) / sizeof(bd_span);
  for (int64_t i = 0; i < count; i++) {
    bd_span *span = (bd_span *)(trace->spans->data + trace->earlier_bytes) + i;
    const bool is_added = added_left && added->index == i;
    const margins m = is_added ? *added++ : margins_of(i, spellings[span->id]);
    added_left -= is_added;
    if (!(keeps_prefix_space && m.leading == 1 && (i == 0 || span->start == 0)))
      span->start = bd_min((int64_t)span->start + m.leading, span->end);
    if (span->end >= m.trailing) span->end = bd_max(span->end - m.trailing, span->start);
  }
}

void bd_trace_free(bd_trace *trace) {
  bd_buffer_free(&trace->added);
  bd_buffer_free(&trace->origins);
  bd_buffer_free(&trace->marks);
  bd_buffer_free(&trace->leads);
}
