/* Finds where rows end. What it finds depends on the content alone, never on how much of it has been read. */
#pragma once

#include "launch/input/chunk.h"
#include "launch/input/format.h"
#include "launch/input/stream.h"

typedef enum {
  BD_AT_LINE,
  BD_AT_JSON_VALUE, /* values one after another, each on as many lines as it likes */
  BD_BEFORE_ARRAY,
  BD_AT_ELEMENT,
  BD_AFTER_ELEMENT,
  BD_AFTER_ARRAY,
} bd_scan_state;

typedef struct {
  bd_input_stream *stream;
  bd_row_layout layout;
  bd_quoting quoting;
  char newline;
  bd_scan_state state;
  int64_t offset, line;
  int64_t preview_from, preview_until; /* both 0 unless it is a preview */

  /* In a table's body, a line of nothing but delimiters is a row if any other follows it. */
  bool in_body;
  int64_t empty_rows, empty_row_line; /* stepped over, and still to be given */
  bd_text header;                     /* if the table has one */
  bool told_of_quotes, told_of_blank_lines;
} bd_scanner;

/* At the end, `row->bytes.data` is NULL. The bytes last until the stream is next read. */
bd_status bd_scan_row(bd_scanner *scanner, bd_raw_row *row);

/* Steps over white space, however the rows that follow are laid out. */
bd_status bd_scan_blanks(bd_scanner *scanner);

/* Steps over blank lines and an array's punctuation, up to the next row. */
bd_status bd_scan_to_row(bd_scanner *scanner);

enum { BD_PREVIEW_BYTES = 256 << 10 };

/* A copy that looks ahead and leaves `scanner` where it is. All that it sees is held, so it gives only the rows that
 * start within `bytes`, and none that is empty. */
bd_scanner bd_scan_preview(const bd_scanner *scanner, int64_t bytes);
