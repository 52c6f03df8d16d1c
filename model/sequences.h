/* From texts to a model's batches, and from its results to what the user gets. */
#pragma once

#include "model/model.h"

/* The model's prompt and then the text, which may lie in `scratch`. */
bd_status bd_model_prompted(const bd_model *model, bd_text text, bd_buffer *scratch, bd_text *out);

/* Fails for a sequence of no tokens. */
bd_status bd_check_not_empty(int length);

/* One sequence's positions, from its ids. */
void bd_model_number(const bd_model *model, const int32_t *ids, int length, int32_t *positions);

/* Whether the sequence after the batch's last should join it. `total` tokens are being cut into batches. */
bool bd_batch_has_room(const bd_model *model, const bd_sequences *batch, int64_t total);

/* Fails unless the graph's rows are finite, and normalises them if that waits for their cut to bd_model_width. */
bd_status bd_model_finish_rows(const bd_model *model, const bd_session *session, float *values, int64_t rows,
                               int64_t width);

/* |got - want| / |want|, where |want| counts as at least `floor`. Infinite if `got` is not finite. */
double bd_relative_distance(const float *got, const float *want, int64_t count, double floor);

/* Whether all magnitudes are below `limit`, as a NaN's is not. */
bool bd_all_within(const float *values, int64_t count, float limit);
