/* What passes from a reader to a parser: the source's path, the layout of its rows, then each row in a frame.
 * The bytes of layouts and frames are hashed for journals, so they and the enumerations here never change. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

enum { BD_MAX_ROW_BYTES = 64 << 20 };

typedef enum { BD_ROWS_TEXT, BD_ROWS_JSON, BD_ROWS_TABLE } bd_row_syntax;

typedef struct {
  const char *name; /* in the source; empty for the pair, if rows have none */
  const char *key;  /* in the output */
  int column;       /* among the source's fields; negative if it was not seen there */
} bd_used_field;

enum { BD_TEXT_FIELD, BD_PAIR_FIELD, BD_ID_FIELD, BD_FIRST_KEPT_FIELD };

typedef struct {
  bd_row_syntax syntax;
  char delimiter;
  bool padded; /* spaces around a table's cells are no part of them */
  int columns;
  int field_count;
  bd_used_field *fields;
} bd_row_layout;

/* What a table's row does with quotes. Other rows are plain. */
typedef enum { BD_ROW_PLAIN, BD_ROW_QUOTED, BD_ROW_BROKEN_QUOTE, BD_ROW_AMBIGUOUS_QUOTE } bd_row_quotes;

typedef struct {
  bd_text bytes; /* without the line break */
  int64_t line;
  bd_row_quotes quotes;
} bd_raw_row;

void bd_chunk_put_path(bd_buffer *chunk, const char *path);
void bd_chunk_put_layout(bd_buffer *chunk, const bd_row_layout *layout);
void bd_chunk_put_row(bd_buffer *chunk, const bd_raw_row *row);

/* Each takes from the front of `chunk`, and gives pointers into it. */
const char *bd_chunk_take_path(bd_text *chunk);
bd_status bd_chunk_take_layout(bd_arena *arena, bd_text *chunk, bd_row_layout *layout);
bd_raw_row bd_chunk_take_row(bd_text *chunk);
