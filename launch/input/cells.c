#include "launch/input/cells.h"

#include <ctype.h>

#include "launch/input/bytes.h"

static void add_cell(bd_cells *cells, bd_text cell) {
  if (cells->count++ < BD_MAX_COLUMNS) bd_buffer_append(&cells->list, &cell, sizeof cell);
}

/* Adds the cell whose quote opens at `at`, and gives the place of its closing quote. */
static size_t add_quoted_cell(bd_cells *cells, bd_text row, size_t at) {
  const size_t start = cells->unquoted.size;
  for (bool doubled = true; doubled; at += doubled) {
    const size_t quote = bd_find_byte(row, at + 1, '"');
    doubled = quote + 1 < row.size && row.data[quote + 1] == '"';
    bd_buffer_append(&cells->unquoted, row.data + at + 1, quote - at - 1 + doubled);
    at = quote;
  }
  add_cell(cells, (bd_text){cells->unquoted.data + start, cells->unquoted.size - start});
  return at;
}

bd_status bd_cells_split(bd_cells *cells, const bd_row_layout *layout, const bd_raw_row *row) {
  const bd_text line = row->bytes;
  const bool quoted = row->form == BD_ROW_QUOTED;
  cells->list.size = cells->unquoted.size = cells->count = 0;
  /* The loop below adds the last. */
  while (row->form == BD_ROW_EMPTY_CELLS && cells->count < layout->columns - 1) add_cell(cells, line);
  /* Room for the whole row, so that earlier cells never move. */
  if (quoted && !bd_buffer_reserve(&cells->unquoted, line.size)) return bd_buffer_status(&cells->unquoted);
  for (size_t start = 0, end; start <= line.size; start = end + 1) {
    while (layout->padded && start < line.size && line.data[start] == ' ') start++;
    if (quoted && start < line.size && line.data[start] == '"') {
      end = bd_find_byte(line, add_quoted_cell(cells, line, start), layout->delimiter);
    } else {
      end = bd_find_byte(line, start, layout->delimiter);
      const bd_text cell = bd_text_part(line, start, end);
      add_cell(cells, layout->padded ? bd_trim(cell) : cell);
    }
  }
  cells->cells = (const bd_text *)cells->list.data;
  return bd_buffer_status(&cells->list);
}

bool bd_is_numeric(bd_text cell) {
  for (size_t i = 0; i < cell.size; i++) {
    const char byte = cell.data[i];
    const bool is_exponent = (byte == 'e' || byte == 'E') && i > 0 && isdigit((uint8_t)cell.data[i - 1]);
    if (!isdigit((uint8_t)byte) && !is_exponent && (!byte || !strchr("+-., ", byte))) return false;
  }
  return true;
}

void bd_cells_free(bd_cells *cells) {
  bd_buffer_free(&cells->list);
  bd_buffer_free(&cells->unquoted);
}
