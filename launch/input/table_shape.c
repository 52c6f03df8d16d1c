#include "launch/input/table_shape.h"

#include <stdlib.h>
#include <strings.h>

#include "launch/input/bytes.h"
#include "launch/input/cells.h"
#include "launch/input/fields.h"

enum { MOST_TITLE_ROWS = 10 };

bd_status bd_header_option(const bd_input_options *options, int64_t *line) {
  *line = options->header ? BD_HEADER_NONE : BD_HEADER_UNSTATED;
  if (!options->header || strcasecmp(options->header, "none") == 0) return BD_OK;
  char *end;
  *line = strtoll(options->header, &end, 10);
  if (*line >= 1 && !*end) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "--header %s is neither a line number from 1 nor \"none\"", options->header);
}

static bool is_padded(bd_text row, char delimiter) {
  size_t at = bd_find_byte(row, 0, delimiter);
  if (at == row.size) return false;
  for (; at < row.size; at = bd_find_byte(row, at + 1, delimiter))
    if (at + 1 == row.size || row.data[at + 1] != ' ') return false;
  return true;
}

static int count_filled(const bd_cells *cells) {
  int filled = 0;
  for (int i = 0; i < bd_min(cells->count, BD_MAX_COLUMNS); i++) filled += bd_trim(cells->cells[i]).size > 0;
  return filled;
}

/* Data may have a cell like "content" too, so beside a number it takes --text-field to make a header. A number itself
 * is never a name: in an option it may count columns. */
static bool looks_like_header(const bd_input_options *options, const bd_names *expected, const bd_cells *cells) {
  bool has_name = false, has_number = false;
  for (int i = 0; i < bd_min(cells->count, BD_MAX_COLUMNS); i++) {
    const bd_text cell = bd_trim(cells->cells[i]);
    if (bd_is_numeric(cell))
      has_number |= cell.size > 0;
    else
      has_name |= bd_is_expected(expected, cell);
  }
  return has_name && (!has_number || (options->text_field && !bd_is_numeric(bd_text_of(options->text_field))));
}

static int count_equal(const int *values, int count, int value) {
  int equal = 0;
  for (int i = 0; i < count; i++) equal += values[i] == value;
  return equal;
}

/* Rows above the header are titles only if each is narrower than it: else they may be the table's first rows. */
static bd_status measure(const bd_input_options *options, const bd_names *expected, bd_scanner preview, int64_t stated,
                         bd_table_shape *shape) {
  bd_status status = BD_OK;
  bd_cells cells = {0};
  int widths[BD_TABLE_SAMPLE_ROWS], widest_title = 0;
  *shape = (bd_table_shape){.delimiter = preview.layout.delimiter};
  while (shape->rows < BD_TABLE_SAMPLE_ROWS) {
    bd_raw_row row;
    BD_TRY(bd_scan_row(&preview, &row));
    if (!row.bytes.data) break;
    BD_TRY(bd_cells_split(&cells, &preview.layout, &row));
    const bool seeks = stated == BD_HEADER_UNSTATED && !shape->header_line && shape->rows <= MOST_TITLE_ROWS;
    const int filled = seeks ? count_filled(&cells) : 0;
    if (row.line == stated || (filled > widest_title && looks_like_header(options, expected, &cells))) {
      shape->header_line = row.line;
      shape->rows_above = shape->rows;
      shape->rows = 0;
      preview.layout.columns = cells.count;
    }
    if (!shape->rows) shape->padded = is_padded(row.bytes, shape->delimiter);
    if (!shape->rows && shape->header_line) preview.layout.padded = shape->padded;
    widest_title = bd_max(widest_title, filled);
    widths[shape->rows++] = cells.count;
  }
  for (int i = 0; i < (shape->header_line ? 1 : shape->rows) && 2 * shape->fitting <= shape->rows; i++) {
    const int fitting = count_equal(widths, shape->rows, widths[i]);
    if (fitting <= shape->fitting) continue;
    shape->fitting = fitting;
    shape->columns = widths[i];
  }
done:
  bd_cells_free(&cells);
  return status;
}

/* A header decides by coming first, then by having more columns. With no header, the rows do, by fitting. */
static int compare(const bd_table_shape *a, const bd_table_shape *b) {
  if (!a->header_line != !b->header_line) return a->header_line ? 1 : -1;
  if (a->header_line != b->header_line) return a->header_line < b->header_line ? 1 : -1;
  if (a->header_line) return a->columns - b->columns;
  return (a->columns > 1) * a->fitting - (b->columns > 1) * b->fitting;
}

bd_status bd_find_table_shape(bd_arena *arena, const bd_input_options *options, const bd_scanner *scanner,
                              const char *delimiters, bd_table_shape *out) {
  int64_t stated;
  bd_names expected;
  BD_CHECK(bd_header_option(options, &stated));
  BD_CHECK(bd_expected_names(arena, options, &expected));
  for (const char *delimiter = delimiters; *delimiter; delimiter++) {
    bd_scanner preview = bd_scan_preview(scanner, BD_PREVIEW_BYTES);
    preview.layout = (bd_row_layout){.syntax = BD_ROWS_TABLE, .delimiter = *delimiter, .padded = true};
    bd_table_shape shape;
    BD_CHECK(measure(options, &expected, preview, stated, &shape));
    const int order = delimiter == delimiters ? 1 : compare(&shape, out);
    if (order > 0) *out = shape;
    if (order == 0 && !shape.header_line && shape.columns > 1) out->rival = *delimiter;
  }
  return BD_OK;
}
