#include "model/replica.h"

#include "base/clock.h"
#include "model/self_check.h"

static bd_status tell_others(bd_model *model, bd_queued_batch *queued) {
  for (int rank = model->replica.size - 1; rank > 0; rank--) {
    bd_buffer copy = {0};
    bd_buffer_append(&copy, queued->batch.data.data, queued->batch.data.size);
    BD_CHECK(bd_buffer_status(&copy));
    bd_post(&model->replica, (bd_address){rank, 0}, &copy, &queued->copies);
  }
  return BD_OK;
}

bd_status bd_replica_submit(bd_model *model, const bd_sequences *sequences) {
  bd_queued_batch *queued = &model->queue.batches[(model->queue.oldest + model->queue.count++) % model->queue.capacity];
  BD_CHECK(bd_batch_pack(&queued->batch, sequences, bd_model_mask_id(model), model->program.lanes));
  model->self_check.batch = *sequences;
  return tell_others(model, queued);
}

static bd_status start_oldest(bd_model *model) {
  bd_queued_batch *queued = &model->queue.batches[model->queue.oldest];
  /* A long message may move only while its sender is in MPI, which one that waits for NCCL is not. */
  if (!model->program.backend->device->is_host) bd_outbox_close(&queued->copies);
  BD_CHECK(bd_batch_run(&queued->batch, &model->inputs, &model->program, &model->links));
  return bd_program_land(&model->program, &model->queue.results[model->queue.turn]);
}

bd_status bd_replica_finish(bd_model *model, const bd_results **out) {
  bd_device *device = model->program.backend->device;
  if (!model->queue.is_running) BD_CHECK(start_oldest(model));
  *out = &model->queue.results[model->queue.turn];
  model->queue.oldest = (model->queue.oldest + 1) % model->queue.capacity;
  model->queue.count--;
  model->queue.is_running = model->queue.count && !device->is_host;
  model->queue.turn ^= model->queue.is_running;
  if (model->queue.is_running) BD_CHECK(start_oldest(model));
  BD_CHECK(device->await(device, &(*out)->landing));
  return model->self_check.session ? bd_check_against_cpu(model, *out) : BD_OK;
}

void bd_replica_dismiss(bd_model *model) {
  for (int rank = 1; rank < model->replica.size; rank++) bd_send(&model->replica, (bd_address){rank, 0}, NULL, 0);
  for (int i = 0; i < model->queue.capacity; i++) bd_outbox_close(&model->queue.batches[i].copies);
}

bd_status bd_replica_follow(bd_model *model, double *idle_seconds) {
  bd_device *device = model->program.backend->device;
  bd_batch *batch = &model->queue.batches[0].batch;
  for (;;) {
    const double since = bd_now();
    BD_CHECK(bd_receive(&model->replica, (bd_address){0, 0}, &batch->data));
    if (idle_seconds) *idle_seconds += bd_now() - since;
    if (!batch->data.size) return BD_OK;
    BD_CHECK(bd_batch_run(batch, &model->inputs, &model->program, &model->links));
    BD_CHECK(device->synchronize(device));
  }
}
