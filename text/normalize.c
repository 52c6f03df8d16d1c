#include "text/normalize.h"

#include <string.h>
#include <utf8proc.h>

#include "text/compose.h"
#include "text/unicode.h"

enum {
  DOTTED_CAPITAL_I = 0x130, /* the one capital whose lower case has two characters */
  DOT_ABOVE = 0x307,
  MOST_GROWTH = 3, /* in bytes, as when a Hangul syllable becomes three letters */
};

typedef struct {
  const bd_normalizer *steps;
  bd_trace *trace;       /* or NULL */
  const char *character; /* of the text, that is being written */
  char *end;
  char *marks; /* where the run of combining characters that ends the output starts, or NULL */
  int last_class;
  bool disordered;
} writer;

/* NFD's stable sort by combining class. It counts, since a run has no bound, and uses the room after the output. */
static void sort_marks(char *marks, size_t size) {
  size_t place[UINT8_MAX + 2] = {0};
  const char *copy = memcpy(marks + size, marks, size);
  for (const char *at = copy, *next = at; at < copy + size; at = next) {
    const int class = bd_combining_class(bd_utf8_next(&next));
    place[class + 1] += next - at;
  }
  for (size_t i = 1; i < BD_COUNT(place); i++) place[i] += place[i - 1];
  for (const char *at = copy, *next = at; at < copy + size;) {
    const int class = bd_combining_class(bd_utf8_next(&next));
    while (at < next) marks[place[class]++] = *at++;
  }
}

static void end_marks(writer *w) {
  if (w->trace) bd_trace_end_marks(w->trace);
  if (!w->marks) return;
  if (w->disordered) sort_marks(w->marks, w->end - w->marks);
  w->marks = NULL;
  w->last_class = 0;
  w->disordered = false;
}

static void advance(writer *w, size_t size) {
  w->end += size;
  if (w->trace) bd_trace_write(w->trace, w->character, size);
}

static void write_plain(writer *w, int32_t code) { advance(w, utf8proc_encode_char(code, (uint8_t *)w->end)); }

/* Gives the first character, and the second or 0. */
static int32_t lower_case(int32_t code, bool wanted, int32_t *second) {
  *second = wanted && code == DOTTED_CAPITAL_I ? DOT_ABOVE : 0;
  return wanted && bd_char_classes[code] & BD_CHAR_CAPITAL ? bd_char_lower(code) : code;
}

static void write_cased(writer *w, int32_t code) {
  int32_t second;
  write_plain(w, lower_case(code, w->steps->lowercase, &second));
  if (second) write_plain(w, second);
}

/* One character of a decomposition. An accent that does not combine is dropped, but still ends a run of marks. */
static void write_part(writer *w, int32_t code) {
  const unsigned flags = bd_char_classes[code];
  if (!(flags & BD_CHAR_COMBINES)) end_marks(w);
  if (flags & BD_CHAR_ACCENT) return;
  if (flags & BD_CHAR_COMBINES) {
    const int class = bd_combining_class(code);
    if (!w->marks) w->marks = w->end;
    w->disordered |= class < w->last_class;
    w->last_class = class;
  }
  write_cased(w, code);
}

static void write_letter(writer *w, int32_t code) {
  if (!w->steps->strip_accents) {
    write_cased(w, code);
    return;
  }
  int32_t parts[BD_MOST_PARTS];
  const int count = bd_char_decompose(code, parts);
  for (int i = 0; i < count; i++) {
    const char *start = w->end;
    write_part(w, parts[i]);
    if (w->trace && bd_char_classes[parts[i]] & BD_CHAR_COMBINES)
      bd_trace_mark(w->trace, w->character, w->end - start, bd_combining_class(parts[i]), i == 0);
  }
}

static void write_space(writer *w) {
  end_marks(w);
  *w->end = ' ';
  advance(w, 1);
}

static void write_character(writer *w, int32_t code) {
  const unsigned flags = bd_char_classes[code];
  if (w->steps->clean_text && flags & (BD_CHAR_CONTROL | BD_CHAR_SPACE)) {
    if (!(flags & BD_CHAR_CONTROL)) write_space(w);
    return;
  }
  const bool padded = w->steps->pad_ideographs && flags & BD_CHAR_IDEOGRAPH;
  if (padded) write_space(w);
  write_letter(w, code);
  if (padded) write_space(w);
}

static bool is_printable_ascii(char byte) { return byte >= ' ' && byte <= '~'; }

/* Printable ASCII changes only in case, so it goes a block at a time. Returns how many bytes it took, and may write up
 * to a block more. */
static size_t copy_printable_ascii(const char *from, size_t size, char *to, bool lower) {
  typedef uint8_t block __attribute__((vector_size(16)));
  const uint8_t case_bit = lower ? 'a' - 'A' : 0;
  size_t done = 0;
  for (block bytes; done + sizeof bytes <= size; done += sizeof bytes) {
    memcpy(&bytes, from + done, sizeof bytes);
    const block others = (block)((bytes < ' ') | (bytes > '~'));
    bytes |= (block)((bytes >= 'A') & (bytes <= 'Z')) & case_bit;
    memcpy(to + done, &bytes, sizeof bytes);
    uint64_t halves[2];
    memcpy(halves, &others, sizeof halves);
    if (halves[0] | halves[1]) break;
  }
  for (; done < size && is_printable_ascii(from[done]); done++)
    to[done] = from[done] | (from[done] >= 'A' && from[done] <= 'Z' ? case_bit : 0);
  return done;
}

/* Lower-casing and BertNormalizer. */
static bd_status normalize(const bd_normalizer *normalizer, bd_text text, bd_buffer *out, bd_trace *trace) {
  /* Twice the room, for sort_marks. */
  writer w = {.steps = normalizer, .trace = trace, .end = bd_buffer_reserve(out, text.size * 2 * MOST_GROWTH)};
  if (!w.end) return bd_buffer_status(out);
  for (const char *at = text.data, *end = at + text.size; at < end;) {
    const size_t size = copy_printable_ascii(at, end - at, w.end, normalizer->lowercase_first || normalizer->lowercase);
    if (trace) bd_trace_copy(trace, at, size);
    at += size;
    w.end += size;
    while (at < end && !is_printable_ascii(*at)) {
      w.character = at;
      int32_t second;
      write_character(&w, lower_case(bd_utf8_next(&at), normalizer->lowercase_first, &second));
      if (second) write_character(&w, second);
    }
    end_marks(&w);
  }
  out->size = w.end - out->data;
  return trace ? bd_trace_status(trace) : BD_OK;
}

BD_OWN_COPY static bd_status write_characters(const bd_normalizer *n, bd_text text, bd_buffer *out, bd_trace *trace) {
  if (trace) return normalize(n, text, out, trace);
  if (n->clean_text || n->lowercase_first || n->pad_ideographs || n->strip_accents || n->lowercase)
    return normalize(n, text, out, NULL);
  bd_buffer_append(out, text.data, text.size);
  return bd_buffer_status(out);
}

static bd_status rewrite_from(const bd_normalizer *normalizer, bd_buffer *out, size_t start, bd_trace *trace) {
  bd_rewrite rewrite = {out, {out->data + start, out->size - start}, .trace = trace};
  if (normalizer->map) bd_character_map_apply(normalizer->map, &rewrite);
  const bd_status composed = normalizer->composes ? bd_compose(&rewrite) : BD_OK;
  BD_CHECK(bd_rewrite_finish(&rewrite));
  return composed;
}

static bd_status lower_case_from(bd_buffer *out, size_t start, bd_trace *trace) {
  bd_rewrite rewrite = {out, {out->data + start, out->size - start}, .trace = trace};
  for (const char *at = rewrite.old.data, *end = at + rewrite.old.size; at < end;) {
    const char *character = at;
    int32_t lower[2];
    const int32_t code = bd_utf8_next(&at);
    lower[0] = lower_case(code, true, &lower[1]);
    if (lower[0] == code) continue;
    bd_rewrite_drop(&rewrite, (bd_text){character, at - character});
    for (int i = 0; i < 2 && lower[i]; i++) {
      char bytes[4];
      bd_rewrite_put(&rewrite, (bd_text){bytes, utf8proc_encode_char(lower[i], (uint8_t *)bytes)}, i == 0);
    }
  }
  return bd_rewrite_finish(&rewrite);
}

/* The space that is left has the origin of its run's last. */
static void collapse_spaces(bd_buffer *out, size_t start, bd_trace *trace) {
  int32_t *origins = trace ? (int32_t *)trace->origins.data : NULL;
  size_t size = start;
  for (size_t i = start; i < out->size; i++) {
    if (out->data[i] != ' ' || !size || out->data[size - 1] != ' ') out->data[size++] = out->data[i];
    if (origins) origins[size - 1] = origins[i];
  }
  out->size = size;
  if (trace) trace->origins.size = size * sizeof *origins;
}

bd_status bd_normalizer_apply(const bd_normalizer *normalizer, bd_text text, bd_buffer *out, bd_trace *trace) {
  const size_t start = out->size;
  BD_CHECK(write_characters(normalizer, text, out, trace));
  if (normalizer->map || normalizer->composes) BD_CHECK(rewrite_from(normalizer, out, start, trace));
  if (normalizer->lowercase_last) BD_CHECK(lower_case_from(out, start, trace));
  if (normalizer->collapses_spaces) collapse_spaces(out, start, trace);
  return BD_OK;
}

static bool may_part(const bd_normalizer *normalizer, int32_t before, int32_t after) {
  if (bd_char_classes[before] & BD_CHAR_SPACE) return false;
  if (normalizer->map)
    return !(bd_grapheme_classes[before] & BD_GRAPHEME_PREPENDS) &&
           !(bd_grapheme_classes[after] & (BD_GRAPHEME_EXTENDS | BD_GRAPHEME_PICTOGRAPH | BD_GRAPHEME_CONSONANT));
  /* Marks on the two sides of a control meet once it is dropped. */
  return !(bd_char_classes[after] & (normalizer->composes ? BD_CHAR_UNSTABLE : BD_CHAR_COMBINES | BD_CHAR_CONTROL));
}

size_t bd_normalizer_next_seam(const bd_normalizer *normalizer, bd_text text, size_t offset) {
  if (offset >= text.size) return text.size;
  while (offset < text.size && bd_utf8_continues(text.data[offset])) offset++;
  const char *next = text.data + bd_utf8_start(text, offset - 1);
  for (int32_t before = bd_utf8_next(&next); offset < text.size; offset = next - text.data) {
    const int32_t after = bd_utf8_next(&next);
    if (may_part(normalizer, before, after)) break;
    before = after;
  }
  return offset;
}
