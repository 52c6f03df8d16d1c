/* The seeded batches on which paths are checked and timed. */
#pragma once

#include "model/model.h"
#include "model/paths/messages.h"

/* Each size has two batches with the same lengths and other tokens, so that a stale result shows. */
enum { BD_VARIANTS = 2 };

/* The single rows are the first row of one full batch, and the last row of the other. */
typedef struct {
  bd_sequences of[BD_TIMED_SIZES][BD_VARIANTS];
} bd_path_batches;

bd_status bd_make_path_batches(const bd_model *model, bd_arena *arena, bd_path_batches *out);
