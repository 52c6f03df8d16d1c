/* What the parsers of JSON rows and of table rows share. Each fills `row`, and fails with BD_ERR_INPUT and a reason
 * that names no place if the row is bad. */
#pragma once

#include "launch/input/cells.h"
#include "launch/input/input.h"

typedef struct {
  bd_arena *arena;
  const bd_input_options *options;
  bd_row_layout layout;
  bd_arena scratch; /* lasts for one row */
  bd_buffer fields; /* of the row in hand; whole members only, also when it is bad */
  bd_cells cells;
} bd_row_parser;

bd_status bd_parse_json_row(bd_row_parser *parser, bd_text bytes, bd_row *row);
bd_status bd_parse_table_row(bd_row_parser *parser, const bd_raw_row *raw, bd_row *row);

/* Appends ,"key": to the row's fields. */
void bd_begin_field(bd_row_parser *parser, const bd_used_field *field);

/* Copies into the arena that holds the rows. */
bd_status bd_retain(bd_row_parser *parser, bd_text text, bd_text *out);

/* The message says which option would help. */
bd_status bd_check_encoding(const bd_row_parser *parser, bd_text text);
