/* How encode.c and windows.c add sequences to a chunk. */
#pragma once

#include "launch/job/chunk.h"
#include "model/sequences.h"

/* Room for one sequence. It becomes part of the chunk with bd_draft_commit. */
typedef struct {
  int32_t *ids, *types, *positions;
  bd_span *places; /* NULL unless the task needs them */
} bd_draft;

bd_status bd_draft_start(bd_chunk *chunk, bd_draft *draft);

bd_status bd_draft_commit(bd_chunk *chunk, bd_piece piece, const bd_draft *draft, int count);

/* Adds the row's text, or for `answer` its context, in overlapping windows. */
bd_status bd_encode_windows(bd_chunk *chunk, int64_t row);
