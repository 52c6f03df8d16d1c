/* Cuts a chunk's sequences into batches, and runs them. The batches depend on the chunk alone. */
#include "dist/watchdog.h"
#include "launch/job/chunk.h"
#include "model/replica.h"
#include "model/sequences.h"

/* A long row's windows are sampled as a file's rows are. */
static bd_status weigh_sequences(bd_chunk *chunk, const bd_ticket *ticket) {
  BD_CHECK(BD_NEW(&chunk->arena, chunk->weights, bd_sequence_count(chunk)));
  const bd_piece *pieces = (bd_piece *)chunk->pieces.data;
  int64_t *weight = chunk->weights, window = 0;
  for (int64_t i = 0; i < bd_piece_count(chunk); i++) {
    window = i && pieces[i].row == pieces[i - 1].row ? window + 1 : 0;
    if (pieces[i].error) continue;
    *weight++ = bd_sample_weight(ticket->first_row + pieces[i].row, ticket->unit) * bd_sample_weight(window, 0);
  }
  return BD_OK;
}

bd_status bd_chunk_rewind(bd_chunk *chunk, const bd_ticket *ticket) {
  chunk->next_piece = chunk->next_sequence = chunk->collected_sequences = chunk->batches_in_hand = 0;
  chunk->results[0].size = chunk->results[1].size = 0;
  return bd_is_8_bit(chunk->job->session->numerics.products) ? weigh_sequences(chunk, ticket) : BD_OK;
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
  if (chunk->weights)
    BD_CHECK(bd_sample_add(&job->sample, &job->model, sequences, &(bd_outputs){{batch->of[0], batch->of[1]}},
                           chunk->weights + chunk->collected_sequences));
  chunk->collected_sequences += sequences.count;
  chunk->batches_in_hand--;
  return BD_OK;
}
