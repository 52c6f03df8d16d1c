/* An 8-bit job's check of itself: rows from all of its input, run again in the session's yardstick. */
#pragma once

#include "model/fidelity.h"

/* What the rows that were checked say of the whole job. Each counts for all the rows that it was drawn from. */
typedef struct {
  bd_fidelity checked;
  double rows, vectors, cosines, choices, flips;
} bd_estimate;

/* Starts zeroed. Running the model reads all of its weights, so sequences wait here until there are enough. */
typedef struct {
  bd_estimate estimate;
  bd_buffer weights;                        /* an int64 for each waiting sequence */
  bd_buffer ids, types, positions, offsets; /* int32, as in bd_sequences */
  bd_buffer outputs[2];
  bd_outputs form; /* their types and widths */
  double waiting_weight;
} bd_sample;

/* For how many items the one at `index` stands, or 0 if it is not in the sample. The first 32 all are, and then 16 of
 * each doubling. Later ones of a job's `list`s, such as its files, give ever fewer. */
int64_t bd_sample_weight(int64_t index, int64_t list);

/* Adds a batch's sequences that have a weight, with their outputs. */
bd_status bd_sample_add(bd_sample *sample, const bd_model *model, bd_sequences batch, const bd_outputs *outputs,
                        const int64_t *weights);

/* Whether what waits should be checked before the job goes on. */
bool bd_sample_is_due(const bd_sample *sample, const bd_model *model);

/* Local, with no batch in hand. Adds all that waits to the estimate. */
bd_status bd_sample_check(bd_sample *sample, const bd_model *model, const bd_session *session);

void bd_sample_free(bd_sample *sample);

/* Collective. The estimate from all replicas' samples. */
bd_estimate bd_estimate_total(const bd_estimate *own, const bd_group *world);

/* "int8 against bf16 on 57 rows: mean cosine 0.9991" */
void bd_estimate_describe(bd_buffer *out, const bd_estimate *e, const bd_session *session);

/* Fails if the job strays so far that it has to stop. */
bd_status bd_estimate_check(const bd_estimate *e, const bd_session *session, bool is_final);
