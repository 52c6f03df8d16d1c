/* What a table's first rows say about its delimiter, its columns and its header. */
#pragma once

#include "launch/input/input.h"
#include "launch/input/scan.h"

enum { BD_HEADER_UNSTATED = -1, BD_HEADER_NONE = 0, BD_TABLE_SAMPLE_ROWS = 100 };

typedef struct {
  char delimiter;
  bool padded;         /* in the header or else the first row, a space follows every delimiter */
  int64_t header_line; /* 0 if no header was found */
  int rows_above;      /* the header; they look like titles */
  int columns;         /* of the header, or else of most rows */
  int rows, fitting;   /* in the sample from the header on, and of those with that many columns */
  char rival;          /* with no header: another delimiter that fits as well, or 0 */
} bd_table_shape;

/* The line that --header gives, or one of the two values above. */
bd_status bd_header_option(const bd_input_options *options, int64_t *line);

/* Takes the best of `delimiters`. Unless it is stated, a header is a row that has an expected name. */
bd_status bd_find_table_shape(bd_arena *arena, const bd_input_options *options, const bd_scanner *scanner,
                              const char *delimiters, bd_table_shape *out);
