#include "launch/input/table_header.h"

#include <inttypes.h>

#include "launch/input/bytes.h"
#include "launch/input/cells.h"
#include "launch/input/fields.h"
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

static bd_status find_textual_columns(const bd_scanner *scanner, bd_cells *cells, bd_seen_fields seen) {
  bd_scanner preview = bd_scan_preview(scanner, BD_PREVIEW_BYTES);
  if (seen.count == 1) seen.fields[0].holds_text = true;
  for (int rows = 0; rows < BD_TABLE_SAMPLE_ROWS; rows++) {
    bd_raw_row row;
    BD_CHECK(bd_scan_row(&preview, &row));
    if (!row.bytes.data) break;
    BD_CHECK(bd_cells_split(cells, &preview.layout, &row));
    for (int i = 0; cells->count == seen.count && i < seen.count; i++)
      seen.fields[i].holds_text |= !bd_is_numeric(cells->cells[i]);
  }
  return BD_OK;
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
  BD_TRY(find_textual_columns(scanner, &cells, seen));
  BD_TRY(bd_choose_fields(arena, path, options, seen, layout));
  if (strcmp(layout->fields[BD_TEXT_FIELD].name, bd_token_fields[BD_INPUT_IDS]) == 0)
    BD_TRY(bd_fail(BD_ERR_INPUT, "%s: input_ids are read from JSON and Parquet, not from a table", path));
  if (shape->rows_above)
    bd_notice("%s: line %" PRId64 " is taken as the header, and what is above it as a title", path, line);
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
  BD_CHECK(bd_scan_to_row(scanner));
  BD_CHECK(bd_find_table_shape(options, scanner, declared[0] ? declared : format->delimiters, &shape));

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
