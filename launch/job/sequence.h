/* How encode.c and windows.c add sequences to a chunk. */
#pragma once

#include "launch/job/chunk.h"

/* Room for one sequence. It becomes part of the chunk with bd_draft_commit. */
typedef struct {
  int32_t *ids, *types, *positions;
  bd_span *places; /* NULL unless the task needs them */
} bd_draft;

bd_status bd_draft_start(bd_chunk *chunk, bd_draft *draft);

/* Fills in the positions, from the ids. */
void bd_draft_number(const bd_model *model, const bd_draft *draft, int count);

bd_status bd_draft_commit(bd_chunk *chunk, bd_piece piece, const bd_draft *draft, int count);

/* The prompt and then the text, valid until the next call. */
bd_status bd_prompted_text(bd_chunk *chunk, bd_text text, bd_text *out);

/* Adds the row's text, or for `answer` its context, in overlapping windows. With no stride, adds only the first. */
bd_status bd_encode_windows(bd_chunk *chunk, int64_t row);
