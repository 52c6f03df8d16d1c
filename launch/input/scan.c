#include "launch/input/scan.h"

#include <inttypes.h>

#include "base/json.h"
#include "launch/input/bytes.h"
#include "launch/input/cells.h"

enum { VIEW_BYTES = BD_MAX_ROW_BYTES + sizeof "\r\n", SHORT_ROW_BYTES = 16 << 10 };

/* The content from the scanner's place on. A finder that meets its end asks for more, unless it is `final`. */
typedef struct {
  bd_text text;
  bool final;
} view;

typedef enum { NEEDS_MORE, ROW, FILLER, EMPTY_CELLS, UNFINISHED, MISPLACED, COMMENT } finding;

typedef struct {
  size_t size, consumed;
  int line_breaks;
  bd_row_form form;
  bd_scan_state next;
} extent;

static size_t without_returns(bd_text text, size_t end) {
  while (end && text.data[end - 1] == '\r') end--;
  return end;
}

/* Member by member: gcc builds a compound literal on the stack, and reloading it takes half of a short row's time. */
static void end_line_at(bd_text text, size_t end, bd_row_form form, extent *out) {
  out->size = without_returns(text, end);
  out->consumed = end + (end < text.size);
  out->line_breaks = 1;
  out->form = form;
  out->next = BD_AT_LINE;
}

/* A spreadsheet saves a blank row as its delimiters. */
static bool is_blank(bd_text line, const bd_row_layout *layout) {
  for (size_t i = 0; i < line.size; i++)
    if (!bd_is_space(line.data[i]) && (layout->syntax != BD_ROWS_TABLE || line.data[i] != layout->delimiter))
      return false;
  return true;
}

/* Joining files leaves one where each of them starts. */
static const char byte_order_mark[] = "\xef\xbb\xbf";

static finding take_byte_order_mark(const bd_scanner *scanner, extent *out) {
  *out = (extent){.consumed = strlen(byte_order_mark), .next = scanner->state};
  return FILLER;
}

static bool opens_cell(const bd_row_layout *layout, bd_text text, size_t quote) {
  while (layout->padded && quote && text.data[quote - 1] == ' ') quote--;
  return !quote || text.data[quote - 1] == layout->delimiter;
}

static bool closes_cell(const bd_row_layout *layout, bd_text line, size_t quote) {
  size_t next = quote + 1;
  while (layout->padded && next < line.size && line.data[next] == ' ') next++;
  return next == line.size || line.data[next] == layout->delimiter;
}

static size_t find_closing_quote(bd_text text, size_t opening) {
  size_t quote = bd_find_byte(text, opening + 1, '"');
  while (quote + 1 < text.size && text.data[quote + 1] == '"') quote = bd_find_byte(text, quote + 2, '"');
  return quote;
}

static bool quoting_is_doubtful(const bd_scanner *scanner) {
  return scanner->quoting == BD_QUOTES_USUAL && scanner->layout.delimiter == '\t';
}

/* Half of all TSV writers quote, and the others leave a text's own quotes as they are. `row` is well quoted, and hides
 * `hidden` delimiters in its quotes. The number of columns tells whether it was meant so. */
static bd_row_form judge_tsv_quotes(const bd_scanner *scanner, bd_text row, size_t first_end, int hidden) {
  const int wanted = scanner->layout.columns - 1;
  const bool one_line = row.size <= first_end;
  if (wanted < 0 || (one_line && !hidden)) return BD_ROW_QUOTED;
  if (bd_count_byte(row, '\t') - hidden != wanted) return BD_ROW_PLAIN;
  if (one_line) return BD_ROW_QUOTED;
  const size_t last_start = (const char *)memrchr(row.data, scanner->newline, row.size) - row.data;
  const bool lines_are_rows = bd_count_byte(bd_text_part(row, 0, first_end), '\t') == wanted &&
                              bd_count_byte(bd_text_part(row, last_start, row.size), '\t') == wanted;
  return lines_are_rows ? BD_ROW_AMBIGUOUS_QUOTE : BD_ROW_QUOTED;
}

/* Extends a first line, which ends at `first_end`, over its quoted cells. A quote that does not close properly spoils
 * only the line on which it opens. So do quotes that pair up across line after line, as in 5" TAB "a: each of those
 * lines would follow them anew, so they are given up where no row could have that many cells. */
static finding follow_quotes(const bd_scanner *scanner, view in, size_t first_end, extent *out) {
  const bd_row_layout *layout = &scanner->layout;
  const bool doubtful = quoting_is_doubtful(scanner);
  bd_row_form form = BD_ROW_PLAIN;
  size_t end = first_end;
  int hidden = 0, cells_left = layout->columns ? layout->columns : BD_MAX_COLUMNS;
  for (size_t at = 0; (at = bd_find_byte(bd_text_part(in.text, 0, end), at, '"')) < end; at++) {
    if (!opens_cell(layout, in.text, at)) continue;
    const size_t closing = find_closing_quote(in.text, at);
    const size_t closing_end = closing < end ? end : bd_find_byte(in.text, closing, scanner->newline);
    if (closing_end == in.text.size && !in.final) return NEEDS_MORE;
    const bd_text line = bd_text_part(in.text, 0, without_returns(in.text, closing_end));
    cells_left -= closing_end > end;
    const bool closes = cells_left >= 0 && closing < in.text.size && closes_cell(layout, line, closing);
    form = closes ? BD_ROW_QUOTED : BD_ROW_BROKEN_QUOTE;
    if (form == BD_ROW_BROKEN_QUOTE) break;
    if (doubtful) hidden += bd_count_byte(bd_text_part(in.text, at, closing), '\t');
    at = closing;
    end = closing_end;
  }
  if (doubtful) {
    const bd_text row = bd_text_part(in.text, 0, end);
    form = form == BD_ROW_QUOTED ? judge_tsv_quotes(scanner, row, first_end, hidden) : BD_ROW_PLAIN;
    if (form != BD_ROW_QUOTED) end = first_end;
  }
  if (cells_left < 0) end = first_end;
  end_line_at(in.text, end, form, out);
  out->line_breaks += bd_count_byte(bd_text_part(in.text, first_end, end), scanner->newline);
  return ROW;
}

static inline finding find_line(const bd_scanner *scanner, view in, extent *out) {
  const bd_row_layout *layout = &scanner->layout;
  const size_t end = bd_find_byte(in.text, 0, scanner->newline);
  if (end == in.text.size && !in.final) return NEEDS_MORE;
  if (bd_starts_with(in.text, byte_order_mark)) return take_byte_order_mark(scanner, out);
  end_line_at(in.text, end, BD_ROW_PLAIN, out);
  if (layout->syntax == BD_ROWS_TEXT) return ROW;
  if (is_blank(bd_text_part(in.text, 0, end), layout))
    return scanner->in_body && memchr(in.text.data, layout->delimiter, end) ? EMPTY_CELLS : FILLER;
  const bool may_quote = layout->syntax == BD_ROWS_TABLE && scanner->quoting != BD_QUOTES_NEVER;
  return may_quote && memchr(in.text.data, '"', end) ? follow_quotes(scanner, in, end, out) : ROW;
}

static size_t find_string_end(bd_text text, size_t opening) {
  for (size_t quote = opening; (quote = bd_find_byte(text, quote + 1, '"')) < text.size;) {
    size_t backslashes = 0;
    while (text.data[quote - 1 - backslashes] == '\\') backslashes++;
    if (backslashes % 2 == 0) return quote;
  }
  return text.size;
}

/* Only brackets and strings matter here: the parser judges the rest. Gives the size, or 0 if the text ends first. */
static size_t measure_json_value(bd_text text) {
  enum { OTHER, OPENS, CLOSES, QUOTE };
  static const uint8_t roles[256] = {['{'] = OPENS, ['['] = OPENS, ['}'] = CLOSES, [']'] = CLOSES, ['"'] = QUOTE};
  if (roles[(uint8_t)text.data[0]] == OTHER) {
    for (size_t at = 1; at < text.size; at++)
      if (text.data[at] == ',' || text.data[at] == ']' || bd_is_space(text.data[at])) return at;
    return 0;
  }
  for (size_t at = 0, depth = 0; at < text.size; at++) {
    const int role = roles[(uint8_t)text.data[at]];
    if (role == OTHER) continue;
    if (role == QUOTE && (at = find_string_end(text, at)) == text.size) break;
    depth += (role == OPENS) - (role == CLOSES);
    if (!depth) return at + 1;
  }
  return 0;
}

/* Takes the first byte and the white space after it. */
static finding take_filler(const bd_scanner *scanner, bd_text text, bd_scan_state next, extent *out) {
  size_t end = 0;
  int line_breaks = 0;
  do line_breaks += text.data[end++] == scanner->newline;
  while (end < text.size && bd_is_space(text.data[end]));
  *out = (extent){.consumed = end, .line_breaks = line_breaks, .next = next};
  return FILLER;
}

static inline finding find_json_value(const bd_scanner *scanner, view in, extent *out) {
  const bd_scan_state state = scanner->state;
  const char first = in.text.data[0];
  if (bd_is_space(first)) return take_filler(scanner, in.text, state, out);
  if (in.text.size < strlen(byte_order_mark) && !in.final) return NEEDS_MORE;
  if (bd_starts_with(in.text, byte_order_mark)) return take_byte_order_mark(scanner, out);
  if (bd_json_opens_comment(in.text)) return COMMENT;
  if ((state == BD_BEFORE_ARRAY && first == '[') || (state == BD_AFTER_ELEMENT && first == ','))
    return take_filler(scanner, in.text, BD_AT_ELEMENT, out);
  if ((state == BD_AT_ELEMENT || state == BD_AFTER_ELEMENT) && first == ']')
    return take_filler(scanner, in.text, BD_AFTER_ARRAY, out);
  if ((state != BD_AT_ELEMENT && state != BD_AT_JSON_VALUE) || first == ',' || first == ']' || first == '}')
    return MISPLACED;
  out->size = out->consumed = measure_json_value(in.text);
  if (!out->size) return in.final ? UNFINISHED : NEEDS_MORE;
  const bd_text value = bd_text_part(in.text, 0, out->size);
  const size_t first_break = bd_find_byte(value, 0, scanner->newline);
  out->line_breaks = bd_count_byte(bd_text_part(value, first_break, value.size), scanner->newline);
  out->next = state == BD_AT_ELEMENT ? BD_AFTER_ELEMENT : state;
  return ROW;
}

static bd_status fail_here(const bd_scanner *scanner, const char *reason) {
  return bd_fail(BD_ERR_INPUT, "%s, line %" PRId64 ": %s", scanner->stream->path, scanner->line, reason);
}

static void advance(bd_scanner *scanner, const extent *over) {
  scanner->offset += over->consumed;
  scanner->line += over->line_breaks;
  scanner->state = over->next;
}

/* Steps over filler, and measures the row that follows without stepping over it. At the end `out` is zero. */
static inline bd_status find_row(bd_scanner *scanner, extent *out) {
  bd_input_stream *stream = scanner->stream;
  while (!scanner->preview_until || scanner->offset < scanner->preview_until) {
    const bd_text text = bd_input_stream_view(stream, scanner->offset, VIEW_BYTES);
    const view in = {text, stream->ended || text.size == VIEW_BYTES};
    if (!text.size && in.final) {
      if (scanner->state != BD_AT_ELEMENT && scanner->state != BD_AFTER_ELEMENT) break;
      return fail_here(scanner, "the JSON array is never closed: is the file cut off?");
    }
    const finding found = !text.size                     ? NEEDS_MORE
                          : scanner->state == BD_AT_LINE ? find_line(scanner, in, out)
                                                         : find_json_value(scanner, in, out);
    if (found == NEEDS_MORE) {
      /* The search starts again at the row's first byte, so a long row doubles its view to stay linear. */
      const int64_t wanted = text.size < SHORT_ROW_BYTES ? (int64_t)text.size + 1 : bd_min(2 * text.size, VIEW_BYTES);
      BD_CHECK(bd_input_stream_fill(stream, scanner->preview_until ? scanner->preview_from : scanner->offset,
                                    scanner->offset + wanted));
      continue;
    }
    const bool too_long = found == ROW ? out->size > BD_MAX_ROW_BYTES || out->consumed == VIEW_BYTES
                                       : found == UNFINISHED && text.size == VIEW_BYTES;
    if (too_long) return fail_here(scanner, "the row is longer than the limit of 64 MiB");
    if (found == UNFINISHED) return fail_here(scanner, "this JSON value is never closed: is the file cut off?");
    if (found == MISPLACED)
      return fail_here(scanner, scanner->state == BD_AFTER_ARRAY
                                    ? "not valid JSON: something follows the end of the array"
                                    : "not valid JSON: a comma, quote or bracket is missing or misplaced");
    if (found == ROW) return BD_OK;
    if (found == COMMENT) return fail_here(scanner, BD_JSON_COMMENT_ERROR);
    if (found == EMPTY_CELLS && !scanner->empty_rows++) scanner->empty_row_line = scanner->line;
    advance(scanner, out);
  }
  scanner->empty_rows = 0;
  *out = (extent){0};
  return BD_OK;
}

bd_status bd_scan_blanks(bd_scanner *scanner) {
  for (;;) {
    BD_CHECK(bd_input_stream_fill(scanner->stream, scanner->offset, scanner->offset + 1));
    const bd_text text = bd_input_stream_view(scanner->stream, scanner->offset, VIEW_BYTES);
    if (!text.size || !bd_is_space(text.data[0])) return BD_OK;
    extent blanks;
    take_filler(scanner, text, scanner->state, &blanks);
    advance(scanner, &blanks);
  }
}

bd_status bd_scan_to_row(bd_scanner *scanner) { return find_row(scanner, &(extent){0}); }

/* The notices name no file, so that the console shows them once for a whole folder. */
static void review_body_row(bd_scanner *scanner, bool follows_blank_line, bd_raw_row *row) {
  const bd_row_layout *layout = &scanner->layout;
  if (layout->columns > 1 && bd_same_bytes(row->bytes, scanner->header)) row->form = BD_ROW_REPEATED_HEADER;
  if (row->form == BD_ROW_QUOTED && !scanner->told_of_quotes && quoting_is_doubtful(scanner)) {
    bd_notice("TSV is read as quoted where quotes enclose a cell; --input-format tsv-raw keeps them as text");
    scanner->told_of_quotes = true;
  }
  if (layout->columns == 1 && follows_blank_line && !scanner->told_of_blank_lines) {
    bd_notice("a blank line in a table of one column is read as no row; an empty text is written \"\"");
    scanner->told_of_blank_lines = true;
  }
}

bd_status bd_scan_row(bd_scanner *scanner, bd_raw_row *row) {
  const int64_t line = scanner->line;
  extent found = {0};
  *row = (bd_raw_row){0};
  if (!scanner->empty_rows) BD_CHECK(find_row(scanner, &found));
  if (scanner->empty_rows) {
    scanner->empty_rows--;
    *row = (bd_raw_row){{"", 0}, scanner->empty_row_line++, BD_ROW_EMPTY_CELLS};
    return BD_OK;
  }
  if (!found.consumed) return BD_OK;
  *row = (bd_raw_row){bd_input_stream_view(scanner->stream, scanner->offset, found.size), scanner->line, found.form};
  if (scanner->in_body) review_body_row(scanner, scanner->line > line, row);
  advance(scanner, &found);
  return BD_OK;
}

bd_scanner bd_scan_preview(const bd_scanner *scanner, int64_t bytes) {
  bd_scanner preview = *scanner;
  preview.in_body = false;
  preview.empty_rows = 0;
  preview.preview_from = scanner->offset;
  preview.preview_until = scanner->offset + bytes;
  return preview;
}
