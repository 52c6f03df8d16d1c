#include "launch/input/cells.h"

#include <ctype.h>

#include "launch/input/bytes.h"

static void add_cell(bd_cells *cells, bd_text cell) {
  if (cells->count++ < BD_MAX_COLUMNS) bd_buffer_append(&cells->list, &cell, sizeof cell);
}

static void add_unquoted_cell(void *bytes, size_t size, void *context) {
  bd_cells *cells = context;
  add_cell(cells, (bd_text){cells->unquoted.data + cells->unquoted.size, size});
  bd_buffer_append(&cells->unquoted, bytes, size);
}

static int never(unsigned char byte) { return (void)byte, false; }

static int is_padding(unsigned char byte) { return byte == ' '; }

static bd_status split_quoted(bd_cells *cells, const bd_row_layout *layout, bd_text row) {
  struct csv_parser *csv = &cells->csv;
  if (!cells->has_csv) csv_init(csv, 0);
  cells->has_csv = true;
  csv_set_delim(csv, layout->delimiter);
  csv_set_term_func(csv, never);
  csv_set_space_func(csv, layout->padded ? is_padding : never);
  csv_set_blk_size(csv, row.size + 1);
  /* Room for the whole row, so that earlier cells never move. */
  cells->unquoted.size = 0;
  if (!bd_buffer_reserve(&cells->unquoted, row.size)) return bd_buffer_status(&cells->unquoted);
  if (csv_parse(csv, row.data, row.size, add_unquoted_cell, NULL, cells) < row.size)
    return bd_fail(BD_ERR_MEMORY, "out of memory for a row of %zu bytes", row.size);
  csv_fini(csv, add_unquoted_cell, NULL, cells);
  return BD_OK;
}

bd_status bd_cells_split(bd_cells *cells, const bd_row_layout *layout, const bd_raw_row *row) {
  cells->list.size = cells->count = 0;
  if (row->quotes == BD_ROW_QUOTED) {
    BD_CHECK(split_quoted(cells, layout, row->bytes));
  } else {
    for (size_t start = 0, end; start <= row->bytes.size; start = end + 1) {
      end = bd_find_byte(row->bytes, start, layout->delimiter);
      const bd_text cell = bd_text_part(row->bytes, start, end);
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
  if (cells->has_csv) csv_free(&cells->csv);
  bd_buffer_free(&cells->list);
  bd_buffer_free(&cells->unquoted);
}
