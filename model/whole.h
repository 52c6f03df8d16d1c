/* Runs a model whole on this rank, beside its loaded share or without one. */
#pragma once

#include "model/model.h"

/* A task's results in host memory: fp32 values and, for fill-mask, the int32 tokens after them. */
typedef struct {
  bd_tensor of[2];
} bd_outputs;

/* How many rows of a batch's outputs belong to `count` of its sequences, from number `first`. */
int64_t bd_output_rows(const bd_model *model, bd_sequences batch, int64_t first, int64_t count);

/* Cuts the first `rows` off `rest`. */
bd_outputs bd_take_outputs(bd_outputs *rest, int64_t rows);

/* Local. Runs `sequences` as one batch, on the back end and in the numerics of `session`, whichever the model itself
 * was compiled for. It holds one step's weights at a time. The outputs lie in `arena`.
 * Fails with BD_ERR_MEMORY if that takes more than the session's `rank_memory`, unless that is 0. */
bd_status bd_run_whole(const bd_model *model, const bd_session *session, bd_sequences sequences, bd_arena *arena,
                       bd_outputs *out);
