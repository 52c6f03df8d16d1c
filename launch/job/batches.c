/* Cuts a chunk's sequences into batches, and runs them. The batches depend on the chunk alone. */
#include "dist/watchdog.h"
#include "launch/job/chunk.h"
#include "model/replica.h"
#include "model/sequences.h"

enum { SAMPLE_TOKENS = 1024 };

void bd_chunk_rewind(bd_chunk *chunk) {
  chunk->next_piece = chunk->next_sequence = chunk->collected_sequences = chunk->batches_in_hand = 0;
  chunk->fidelity = (bd_fidelity){0};
  chunk->results[0].size = chunk->results[1].size = 0;
}

static bd_sequences sequences_of(const bd_chunk *chunk, int64_t first, int64_t count) {
  return (bd_sequences){(int32_t *)chunk->ids.data, (int32_t *)chunk->types.data, (int32_t *)chunk->positions.data,
                        (int32_t *)chunk->offsets.data + first, count};
}

bd_status bd_chunk_submit(bd_chunk *chunk, bd_model *model) {
  bd_sequences batch = sequences_of(chunk, chunk->next_sequence, 0);
  for (int64_t masks = 0; bd_chunk_has_batch(chunk); chunk->next_piece++) {
    const bd_piece *piece = (bd_piece *)chunk->pieces.data + chunk->next_piece;
    if (piece->error) continue;
    masks += piece->masks;
    const bool fits =
        bd_batch_has_room(model, &batch, chunk->counts.tokens) && masks <= model->batch_bounds.of[BD_MASKS];
    if (!fits && batch.count) break;
    batch.count++;
    chunk->next_sequence++;
  }
  chunk->batches_in_hand++;
  return bd_replica_submit(model, &batch);
}

/* The unquantised model runs the batch's first few sequences. */
static bd_status sample_fidelity(bd_job *job, bd_sequences sequences, const bd_results *batch) {
  while (sequences.count > 1 && sequences.offsets[sequences.count] - sequences.offsets[0] > SAMPLE_TOKENS)
    sequences.count--;
  bd_session unquantised = *job->session;
  unquantised.numerics = job->session->yardstick;
  bd_arena arena = {0};
  bd_outputs want;
  const bd_status status = bd_run_whole(&job->model, &unquantised, sequences, &arena, &want);
  if (status == BD_OK)
    bd_compare_outputs(&job->fidelity, &job->model, sequences, &(bd_outputs){{batch->of[0], batch->of[1]}}, &want);
  bd_arena_free(&arena);
  return status;
}

bd_status bd_chunk_collect(bd_chunk *chunk, bd_job *job) {
  const bd_results *batch;
  bd_watchdog_busy(true);
  BD_CHECK(bd_replica_finish(&job->model, &batch));
  bd_watchdog_busy(false);
  for (int i = 0; i < job->model.graph.result_count; i++) {
    bd_buffer_append(&chunk->results[i], batch->of[i].data, bd_bytes(&batch->of[i]));
    BD_CHECK(bd_buffer_status(&chunk->results[i]));
  }

  const bd_sequences sequences = sequences_of(chunk, chunk->collected_sequences, batch->sequences);
  if (bd_is_8_bit(job->session->numerics.products) && !bd_fidelity_is_settled(&job->fidelity))
    BD_CHECK(sample_fidelity(job, sequences, batch));
  chunk->fidelity = job->fidelity;
  chunk->collected_sequences += sequences.count;
  chunk->batches_in_hand--;
  return BD_OK;
}

bd_status bd_chunk_check_fidelity(bd_chunk *chunk) {
  if (bd_fidelity_suffices(&chunk->fidelity)) return BD_OK;
  chunk->scratch.size = 0;
  bd_fidelity_describe(&chunk->scratch, &chunk->fidelity, chunk->job->session);
  return bd_fail(BD_ERR_MODEL, "%.*s; use --dtype auto for this model", (int)chunk->scratch.size, chunk->scratch.data);
}
