/* What passes from a reader to a parser: the rows' origin, their layout, then each row in a frame.
 * The bytes of layouts and frames are hashed for journals, so they and the enumerations' values never change. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

enum { BD_MAX_ROW_BYTES = 64 << 20 };

typedef enum { BD_ROWS_TEXT, BD_ROWS_JSON, BD_ROWS_TABLE } bd_row_syntax;

typedef struct {
  const char *name; /* in the source; empty for the pair, if rows have none */
  const char *key;  /* in the output; empty for a text */
  int column;       /* among the source's fields; negative if it was not seen there */
} bd_used_field;

/* After the kept fields come those that are joined to the text. */
enum { BD_TEXT_FIELD, BD_PAIR_FIELD, BD_ID_FIELD, BD_FIRST_KEPT_FIELD };

typedef struct {
  bd_row_syntax syntax;
  char delimiter;
  bool padded; /* spaces around a table's cells are no part of them */
  int columns;
  int field_count;
  bd_used_field *fields;
} bd_row_layout;

/* What the reader found in a table's row. Other rows are plain. */
typedef enum {
  BD_ROW_PLAIN,
  BD_ROW_QUOTED,
  BD_ROW_BROKEN_QUOTE,
  BD_ROW_AMBIGUOUS_QUOTE,
  BD_ROW_EMPTY_CELLS, /* and it has no bytes */
  BD_ROW_REPEATED_HEADER,
} bd_row_form;

typedef struct {
  bd_text bytes; /* without the line break */
  int64_t line;
  bd_row_form form;
} bd_raw_row;

/* For messages. */
typedef struct {
  const char *path;
  bool is_parquet;
} bd_row_origin;

void bd_chunk_put_origin(bd_buffer *chunk, bd_row_origin origin);
void bd_chunk_put_layout(bd_buffer *chunk, const bd_row_layout *layout);
void bd_chunk_put_row(bd_buffer *chunk, const bd_raw_row *row);

/* Each takes from the front of `chunk`, and gives pointers into it. */
bd_row_origin bd_chunk_take_origin(bd_text *chunk);
bd_status bd_chunk_take_layout(bd_arena *arena, bd_text *chunk, bd_row_layout *layout);
bd_raw_row bd_chunk_take_row(bd_text *chunk);
