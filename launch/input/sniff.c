#include "launch/input/sniff.h"

#include "base/json.h"
#include "launch/input/bytes.h"
#include "launch/input/newline.h"
#include "launch/input/table_shape.h"

enum { HEAD_BYTES = 4 << 10, LONGEST_HEAD_BYTES = BD_PREVIEW_BYTES, HEAD_LINES = 20 };

static bd_text first_line(bd_text text, char newline) { return bd_text_part(text, 0, bd_find_byte(text, 0, newline)); }

static bd_text after_first_line(bd_text text, char newline) {
  return bd_trim(bd_text_part(text, first_line(text, newline).size, text.size));
}

/* The head reaches into the second line that is not blank. */
static bd_status read_head(const bd_scanner *scanner, bd_text *head) {
  for (size_t size = HEAD_BYTES;; size *= 2) {
    BD_CHECK(bd_input_stream_fill(scanner->stream, scanner->offset, scanner->offset + size));
    *head = bd_input_stream_view(scanner->stream, scanner->offset, size);
    const bd_text content = bd_trim(*head);
    const bool has_two_lines = after_first_line(content, '\n').size || after_first_line(content, '\r').size;
    if (has_two_lines || head->size < size || size == LONGEST_HEAD_BYTES) return BD_OK;
  }
}

static bool is_parquet(bd_text head) { return bd_starts_with(head, "PAR1\x15") || bd_starts_with(head, "PAR1PAR1"); }

/* A stray NUL is allowed in a file that is known to be text. */
static bd_status refuse_binary(const char *path, bd_text head, bool format_is_known) {
  if (is_parquet(head)) return bd_fail(BD_ERR_INPUT, "%s is Parquet, not text, JSON or a table", path);
  size_t controls = 0;
  for (size_t i = 0; i < head.size; i++) controls += (uint8_t)head.data[i] < ' ' && !bd_is_space(head.data[i]);
  const bool has_nul = bd_find_byte(head, 0, '\0') < head.size;
  if (!has_nul || (format_is_known && (controls < 4 || controls < head.size / 16))) return BD_OK;
  return bd_fail(BD_ERR_INPUT,
                 "%s looks like a binary file: it has NUL bytes. If it is UTF-16 without a byte-order mark, give "
                 "--encoding UTF-16LE or UTF-16BE%s",
                 path, format_is_known ? "" : "; if it is text, --input-format text");
}

static bool is_json(bd_text text) {
  bd_arena arena = {0};
  const bool valid = bd_json_parse(&arena, text, &(const bd_json *){NULL}) == BD_OK;
  bd_arena_free(&arena);
  return valid;
}

/* "[MASK] is" and "{name} says" do not. */
static bool opens_like_json(bd_text text, char newline) {
  if (!bd_starts_with(text, "{") && !bd_starts_with(text, "[")) return false;
  const bd_text inside = bd_trim(bd_text_part(text, 1, text.size));
  if (bd_starts_with(inside, "\"") || (text.data[0] == '[' && bd_starts_with(inside, "{"))) return true;
  return bd_trim(first_line(text, newline)).size == 1 || is_json(first_line(text, newline));
}

/* JSON whose first line is a broken row, a comment or a code fence. */
static bool has_json_below(bd_text text, char newline) {
  const bool has_preamble = bd_starts_with(text, "```") || bd_json_opens_comment(text);
  for (int i = 0; i < HEAD_LINES && text.size; i++, text = after_first_line(text, newline)) {
    const bd_text line = bd_trim(first_line(text, newline));
    if (bd_starts_with(line, "{\"") && is_json(line)) return true;
    if (has_preamble && line.size == 1 && opens_like_json(text, newline)) return true;
  }
  return false;
}

/* As JSON's strings are, and the cells of a table's one column. */
static bool all_lines_are_quoted(bd_text text, char newline) {
  bool quoted = text.size > 0;
  for (int i = 0; i < HEAD_LINES && text.size; i++, text = after_first_line(text, newline)) {
    const bd_text line = bd_trim(first_line(text, newline));
    const bool may_be_cut = i > 0 && line.size == text.size;
    quoted &= bd_starts_with(line, "\"") && (may_be_cut || line.data[line.size - 1] == '"');
  }
  return quoted;
}

/* A word that may be a column's name, above a line that is quoted as CSV must quote a comma or a quote. */
static bool may_be_one_column(bd_text text, char newline) {
  const bd_text name = bd_trim(first_line(text, newline));
  if (bd_count_byte(name, ' ')) return false;
  for (text = after_first_line(text, newline); text.size; text = after_first_line(text, newline)) {
    const bd_text line = bd_trim(first_line(text, newline));
    const bool is_quoted = bd_starts_with(line, "\"") && line.data[line.size - 1] == '"';
    if (is_quoted && (bd_count_byte(line, ',') || bd_count_byte(line, '"') > 2)) return true;
  }
  return false;
}

/* Tells an array from JSON lines whose first row is one, and both from objects that are spread over lines. */
static bd_status find_json_state(bd_scanner *scanner) {
  bd_text head;
  BD_CHECK(bd_scan_blanks(scanner));
  BD_CHECK(read_head(scanner, &head));
  const bd_text line = bd_trim(first_line(head, scanner->newline));
  const bool is_row = line.size && line.data[line.size - 1] == ']' && after_first_line(head, scanner->newline).size;
  if (bd_starts_with(line, "[") && !is_row)
    scanner->state = BD_BEFORE_ARRAY;
  else if (bd_starts_with(line, "{") && line.size == 1)
    scanner->state = BD_AT_JSON_VALUE;
  return BD_OK;
}

static bd_status ask(const bd_scanner *scanner, const char *look, const char *formats) {
  return bd_fail(BD_ERR_INPUT, "%s looks like %s; give --input-format %s, or text if each line is one text",
                 scanner->stream->path, look, formats);
}

/* A .txt file is never taken as anything else, but it is queried where the evidence is strong. */
static bd_status choose_format(bd_arena *arena, const bd_input_options *options, const bd_scanner *scanner,
                               bd_text text, const bd_input_format **format) {
  const bool named_text = *format != NULL;
  if (opens_like_json(text, scanner->newline))
    return named_text ? ask(scanner, "JSON", "json") : bd_input_format_named("json", format);
  if (!named_text && has_json_below(text, scanner->newline)) return ask(scanner, "JSON", "jsonl");

  const bd_input_format *table;
  bd_table_shape shape;
  BD_CHECK(bd_input_format_named("csv", &table));
  BD_CHECK(bd_find_table_shape(arena, options, scanner, table->delimiters, &shape));
  const bool regular = shape.columns > 1 && shape.rows > 1 && shape.fitting == shape.rows && !shape.padded;
  const bool has_header = shape.header_line && shape.columns > 1 && 2 * shape.fitting > shape.rows && shape.rows > 1;
  const bool names_its_field = shape.header_line && options->text_field;
  if (!named_text && (options->header || names_its_field || (has_header && !shape.padded))) {
    bd_notice("input with no known extension is read as a table");
    *format = table;
    return BD_OK;
  }
  if (!named_text && !has_header && all_lines_are_quoted(text, scanner->newline))
    return ask(scanner, "JSON's strings or quoted cells", "jsonl or csv");
  const bool is_text_column = shape.columns == 1 && (named_text || shape.rows == 1);
  const bool opens_with_names = shape.header_line && !shape.rows_above && !shape.padded && !is_text_column;
  if (has_header || opens_with_names || names_its_field || (regular && !named_text) || options->header)
    return ask(scanner, "a table", shape.delimiter == '\t' ? "tsv" : "csv");
  if (!named_text && may_be_one_column(text, scanner->newline)) return ask(scanner, "a table of one column", "csv");
  if (!named_text && text.size) bd_notice("input with no known extension is read as plain text, a row for each line");
  return bd_input_format_named("text", format);
}

bd_status bd_sniff(bd_arena *arena, const bd_input_options *options, bd_scanner *scanner,
                   const bd_input_format **format) {
  bd_text head;
  BD_CHECK(read_head(scanner, &head));
  if (!*format && is_parquet(head)) return bd_input_format_named("parquet", format);
  BD_CHECK(refuse_binary(scanner->stream->path, head, *format != NULL));
  BD_CHECK(bd_find_newline(scanner, *format, options->format));
  BD_CHECK(read_head(scanner, &head)); /* The window may have moved. */
  if (!*format && head.size == LONGEST_HEAD_BYTES && !bd_trim(head).size)
    return bd_fail(BD_ERR_INPUT, "%s starts with only blanks; give --input-format", scanner->stream->path);
  const bool is_fenced = bd_starts_with(bd_trim(head), "```");
  if (!*format || ((*format)->kind == BD_INPUT_TEXT && !options->format))
    BD_CHECK(choose_format(arena, options, scanner, bd_trim(head), format));
  if ((*format)->kind != BD_INPUT_TEXT && is_fenced && !options->header)
    return bd_fail(BD_ERR_INPUT, "%s is wrapped in a Markdown code fence; remove the lines with ```",
                   scanner->stream->path);
  return (*format)->kind == BD_INPUT_JSON ? find_json_state(scanner) : BD_OK;
}
