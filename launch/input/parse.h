/* What the parsers of JSON rows and of table rows share. Each fills `row`, and fails with BD_ERR_INPUT and a reason
 * that names no place if the row is bad. */
#pragma once

#include "base/json.h"
#include "launch/input/cells.h"
#include "launch/input/fields.h"

typedef struct {
  bd_arena *arena;
  const bd_input_options *options;
  bd_row_origin origin;
  bd_row_layout layout;
  bd_arena scratch; /* lasts for one row */
  bd_buffer fields; /* of the row in hand; whole members only, also when it is bad */
  bd_buffer joined; /* its text, if that has several fields */
  bd_cells cells;

  /* For JSON. Each field of the layout has a place, and then each of bd_token_fields. */
  bd_names wanted;
  int *first_places;       /* by place: the first that has the same name */
  const bd_json **members; /* of the row in hand, by first place */
} bd_row_parser;

bd_status bd_prepare_json_rows(bd_row_parser *parser);
bd_status bd_parse_json_row(bd_row_parser *parser, bd_text bytes, bd_row *row);
bd_status bd_parse_table_row(bd_row_parser *parser, const bd_raw_row *raw, bd_row *row);

/* Appends ,"key": to the row's fields. */
void bd_begin_field(bd_row_parser *parser, const bd_used_field *field);

/* Adds a field to the joined text. One that is empty adds no space either. */
void bd_join_text(bd_row_parser *parser, bd_text part);

/* Copies the joined text into the arena that holds the rows. */
bd_status bd_retain_joined(bd_row_parser *parser, bd_text *out);

/* Copies into the arena that holds the rows. */
bd_status bd_retain(bd_row_parser *parser, bd_text text, bd_text *out);

/* The message says which option would help. */
bd_status bd_check_encoding(const bd_row_parser *parser, bd_text text);
