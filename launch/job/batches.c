/* Cuts a chunk's sequences into batches, and runs them. The batches depend on the chunk alone. */
#include "dist/watchdog.h"
#include "launch/job/chunk.h"

static bd_status run_batch(bd_chunk *chunk, bd_model *model, bd_batch *batch, int64_t first, int64_t count) {
  const bd_sequences sequences = {(int32_t *)chunk->ids.data, (int32_t *)chunk->types.data,
                                  (int32_t *)chunk->positions.data, (int32_t *)chunk->offsets.data + first, count};
  BD_CHECK(bd_batch_pack(batch, &sequences, bd_model_mask_id(model)));
  bd_watchdog_busy(true);
  BD_CHECK(bd_batch_broadcast(batch, &model->replica));
  BD_CHECK(bd_batch_run(batch, &model->inputs, &model->program, model->collectives));
  for (int i = 0; i < model->graph.result_count; i++) {
    const bd_tensor result = bd_program_result(&model->program, i);
    void *room = bd_buffer_reserve(&chunk->results[i], bd_bytes(&result));
    if (!room) return bd_buffer_status(&chunk->results[i]);
    BD_CHECK(bd_program_fetch(&model->program, i, room));
    chunk->results[i].size += bd_bytes(&result);
  }
  bd_watchdog_busy(false);
  return BD_OK;
}

bd_status bd_chunk_compute(bd_chunk *chunk, bd_model *model, bd_batch *batch) {
  const int32_t *offsets = (const int32_t *)chunk->offsets.data;
  const int64_t *bounds = model->program.bounds.of, total = chunk->counts.tokens;
  /* Batches of even size, so that the last is not a sliver that pays for all the weights. */
  const int64_t aim = bd_ceil_div(total, bd_max(bd_ceil_div(total, model->batch_tokens), 1));
  int64_t first = 0, next = 0, masks = 0;
  chunk->results[0].size = chunk->results[1].size = 0;
  for (const bd_piece *piece = (bd_piece *)chunk->pieces.data; next < bd_sequence_count(chunk); piece++) {
    if (piece->error) continue;
    const bool fits = offsets[next] - offsets[first] < aim &&
                      offsets[next + 1] - offsets[first] <= model->batch_tokens &&
                      next - first < bounds[BD_SEQUENCES] && masks + piece->masks <= bounds[BD_MASKS];
    if (!fits && next > first) {
      BD_CHECK(run_batch(chunk, model, batch, first, next - first));
      first = next;
      masks = 0;
    }
    masks += piece->masks;
    next++;
  }
  return next > first ? run_batch(chunk, model, batch, first, next - first) : BD_OK;
}
