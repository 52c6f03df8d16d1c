#include "launch/input/table_header.h"

#include <ctype.h>
#include <inttypes.h>

#include "launch/input/bytes.h"
#include "launch/input/cells.h"
#include "launch/input/field_messages.h"
#include "launch/input/table_shape.h"

static bd_status skip_lines_before(bd_scanner *scanner, int64_t line) {
  scanner->layout.syntax = BD_ROWS_TEXT;
  while (scanner->line < line) {
    bd_raw_row row;
    BD_CHECK(bd_scan_row(scanner, &row));
    if (!row.bytes.data) break;
  }
  scanner->layout.syntax = BD_ROWS_TABLE;
  return BD_OK;
}

/* Excel's way to state the delimiter: a first line like sep=; */
static bd_status take_sep_line(bd_scanner *scanner, char *delimiter) {
  bd_scanner preview = bd_scan_preview(scanner, BD_PREVIEW_BYTES);
  preview.layout.syntax = BD_ROWS_TEXT;
  bd_raw_row row;
  BD_CHECK(bd_scan_row(&preview, &row));
  bd_text line = row.bytes;
  if (bd_starts_with(line, "\"sep=") && line.size == strlen("\"sep=;\"")) line = bd_text_part(line, 1, line.size - 1);
  if (line.size != strlen("sep=;") || !bd_starts_with(line, "sep=") || !strchr(",;\t|:", line.data[4])) return BD_OK;
  *delimiter = line.data[4];
  return *delimiter ? skip_lines_before(scanner, preview.line) : BD_OK;
}

/* Takes the names from the header, which is the next row, or else numbers the columns. */
static bd_status name_columns(bd_arena *arena, bd_scanner *scanner, bool has_header, bd_cells *cells,
                              bd_seen_fields *seen) {
  bd_row_layout *layout = &scanner->layout;
  if (has_header) {
    bd_raw_row row;
    layout->columns = 0;
    BD_CHECK(bd_scan_row(scanner, &row));
    BD_CHECK(bd_cells_split(cells, layout, &row));
    layout->columns = cells->count;
    char *copy;
    BD_CHECK(BD_NEW(arena, copy, row.bytes.size));
    if (row.bytes.data) scanner->header = (bd_text){memcpy(copy, row.bytes.data, row.bytes.size), row.bytes.size};
  }
  if (layout->columns > BD_MAX_COLUMNS)
    return bd_fail(BD_ERR_INPUT, "%s has %d columns; the limit is %d", scanner->stream->path, layout->columns,
                   BD_MAX_COLUMNS);
  seen->count = layout->columns;
  BD_CHECK(BD_NEW(arena, seen->fields, seen->count));
  for (int i = 0; i < seen->count; i++) {
    const bd_text name = has_header ? bd_trim(cells->cells[i]) : (bd_text){0};
    BD_CHECK(has_header ? bd_arena_printf(arena, &seen->fields[i].name, "%.*s", (int)name.size, name.data)
                        : bd_arena_printf(arena, &seen->fields[i].name, "%d", i + 1));
  }
  return BD_OK;
}

enum { SENTENCE_WORDS = 4 };

typedef struct {
  int most_words; /* in one cell */
  int repeats;    /* of the first row's cell, outside copies of that row */
  int filled, values;
} column_sample;

/* Words start with a letter. Chinese and Japanese have no spaces, and about two characters to a word. */
static int count_words(bd_text cell) {
  int words = 0, characters = 0;
  for (size_t i = 0; i < cell.size; i++) {
    const uint8_t byte = cell.data[i];
    if (byte >= 0xE3 && byte <= 0xE9) /* U+3000 to U+9FFF */
      characters++;
    else if (i == 0 || bd_is_space(cell.data[i - 1]))
      words += isalpha(byte) || !isascii(byte);
  }
  return words + (characters + 1) / 2;
}

/* Such as a number, a key or a date. */
static bool is_value(bd_text cell, int words) {
  for (size_t i = 0; i < cell.size && words < SENTENCE_WORDS; i++)
    if (isdigit((uint8_t)cell.data[i])) return true;
  return false;
}

static bd_status sample_columns(const bd_scanner *scanner, bd_cells *cells, bd_seen_fields seen,
                                column_sample *columns) {
  bd_scanner preview = bd_scan_preview(scanner, BD_PREVIEW_BYTES);
  if (seen.count == 1) seen.fields[0].holds_text = true;
  for (int rows = 0; rows < BD_TABLE_SAMPLE_ROWS; rows++) {
    bd_raw_row row;
    BD_CHECK(bd_scan_row(&preview, &row));
    if (!row.bytes.data) break;
    BD_CHECK(bd_cells_split(cells, &preview.layout, &row));
    if (cells->count != seen.count || bd_same_bytes(row.bytes, scanner->header)) continue;
    for (int i = 0; i < seen.count; i++) {
      const bd_text cell = cells->cells[i];
      const int words = count_words(cell);
      seen.fields[i].holds_text |= !bd_is_numeric(cell);
      columns[i].most_words = bd_max(columns[i].most_words, words);
      columns[i].repeats += bd_same_bytes(cell, bd_text_of(seen.fields[i].name));
      columns[i].filled += cell.size > 0;
      columns[i].values += is_value(cell, words);
    }
  }
  return BD_OK;
}

static bool holds_values(column_sample column) { return column.filled && column.values == column.filled; }

/* "text" and "id" are seldom data, unless what is beside them starts as a sentence does: text,Hello. */
static bool reads_as_names(const char *usual, const char *other) {
  const bool starts_sentence = islower((uint8_t)*usual) && !islower((uint8_t)*other);
  return (bd_are_alike(usual, "text") || bd_are_alike(usual, "id")) && !starts_sentence;
}

/* A usual name may be data, since "document" is also a category and "id" a language. Its column then holds short
 * labels, and the texts are in another. */
static bool may_be_data(const bd_names *expected, bd_seen_fields seen, const column_sample *columns) {
  const char *usual = "";
  int label_words = 0, repeats = 0;
  for (int i = 0; i < seen.count; i++) {
    const char *name = seen.fields[i].name;
    if (!bd_is_expected(expected, bd_text_of(name))) continue;
    if (columns[i].most_words >= SENTENCE_WORDS || (bd_are_alike(name, "id") && holds_values(columns[i]))) return false;
    if (!*usual) usual = name;
    label_words = bd_max(label_words, columns[i].most_words);
    repeats += columns[i].repeats;
  }
  for (int i = 0; i < seen.count; i++) {
    const char *name = seen.fields[i].name;
    const bool holds_numbers = holds_values(columns[i]) && !columns[i].most_words;
    if (bd_is_expected(expected, bd_text_of(name)) || holds_numbers) continue;
    if (count_words(bd_text_of(name)) >= SENTENCE_WORDS) return true;
    const int signs = repeats + (columns[i].most_words > label_words);
    const int signs_allowed = reads_as_names(usual, name) ? 1 : 0;
    if (!holds_values(columns[i]) && signs > signs_allowed) return true;
  }
  return false;
}

static bd_status refuse_first_row(const bd_input_options *options, int64_t line, const char *path,
                                  bd_seen_fields seen) {
  if (options->text_field)
    bd_set_error("%s, line %" PRId64 " has no field \"%s\" for --text-field", path, line, options->text_field);
  else
    bd_set_error("%s, line %" PRId64 ": cannot tell whether this is a header. If so, give --text-field NAME", path,
                 line);
  bd_set_error("%s; if the table has no header, give --header none; if it is further down, --header LINE", bd_error());
  if (seen.count == 1) bd_set_error("%s; for another delimiter or plain text, --input-format", bd_error());
  return bd_list_fields(seen);
}

static bd_status read_header(bd_arena *arena, const bd_input_options *options, int64_t stated,
                             const bd_table_shape *shape, bd_scanner *scanner) {
  bd_status status = BD_OK;
  bd_cells cells = {0};
  bd_seen_fields seen;
  bd_row_layout *layout = &scanner->layout;
  const char *path = scanner->stream->path;
  BD_TRY(skip_lines_before(scanner, shape->header_line));
  BD_TRY(bd_scan_to_row(scanner));
  const int64_t line = scanner->line;
  BD_TRY(name_columns(arena, scanner, stated != BD_HEADER_NONE, &cells, &seen));
  if (stated == BD_HEADER_UNSTATED && !shape->header_line) BD_TRY(refuse_first_row(options, line, path, seen));
  scanner->in_body = true;
  column_sample *columns;
  BD_TRY(BD_NEW(arena, columns, seen.count));
  BD_TRY(sample_columns(scanner, &cells, seen, columns));
  const bool names_a_field = options->text_field || options->pair_field || options->id_field || options->keep_fields;
  if (stated == BD_HEADER_UNSTATED && !names_a_field) {
    bd_names expected;
    BD_TRY(bd_expected_names(arena, options, &expected));
    if (may_be_data(&expected, seen, columns)) BD_TRY(refuse_first_row(options, line, path, seen));
  }
  BD_TRY(bd_choose_fields(arena, path, options, seen, layout));
  if (strcmp(layout->fields[BD_TEXT_FIELD].name, bd_token_fields[BD_INPUT_IDS]) == 0)
    BD_TRY(bd_fail(BD_ERR_INPUT, "%s: input_ids are read from JSON and Parquet, not from a table", path));
  if (shape->rows_above)
    bd_notice("%s: line %" PRId64 " is taken as the header, and what is above it as a title", path, line);
  BD_TRY(bd_announce_fields(arena, options, seen, layout));
done:
  bd_cells_free(&cells);
  return status;
}

bd_status bd_start_table(bd_arena *arena, const bd_input_options *options, const bd_input_format *format,
                         bd_scanner *scanner) {
  const char *path = scanner->stream->path;
  int64_t stated;
  char declared[2] = "";
  bd_table_shape shape;
  scanner->quoting = format->quoting;
  scanner->layout = (bd_row_layout){.syntax = BD_ROWS_TABLE, .delimiter = format->delimiters[0]};
  BD_CHECK(bd_header_option(options, &stated));
  BD_CHECK(take_sep_line(scanner, declared));
  BD_CHECK(skip_lines_before(scanner, stated));
  scanner->in_body = stated == BD_HEADER_NONE;
  BD_CHECK(bd_scan_to_row(scanner));
  BD_CHECK(bd_find_table_shape(arena, options, scanner, declared[0] ? declared : format->delimiters, &shape));

  if (stated > 0 && !shape.header_line && (shape.rows || stated > 1))
    return bd_fail(BD_ERR_INPUT, "%s has no header on line %" PRId64 ", which --header gives", path, stated);
  if (stated == BD_HEADER_NONE && shape.rival)
    return bd_fail(BD_ERR_INPUT,
                   "%s: both '%c' and '%c' may be the delimiter; give --input-format csv-comma, csv-semicolon, "
                   "csv-pipe or tsv",
                   path, shape.delimiter, shape.rival);
  scanner->layout.delimiter = shape.delimiter;
  scanner->layout.padded = shape.padded && shape.header_line;
  scanner->layout.columns = shape.columns;
  if (shape.rows) return read_header(arena, options, stated, &shape, scanner);
  /* Nothing but blank rows, as far as a preview sees. */
  bd_raw_row row;
  BD_CHECK(bd_scan_row(scanner, &row));
  return row.bytes.data ? bd_fail(BD_ERR_INPUT, "%s, line %" PRId64 ": too many blank rows come first", path, row.line)
                        : BD_OK;
}
