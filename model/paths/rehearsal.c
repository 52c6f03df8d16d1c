#include "model/paths/rehearsal.h"

#include <math.h>

#include "base/random.h"
#include "model/paths/qualify.h"
#include "model/replica.h"
#include "model/sequences.h"

/* A batch's sizes run plainly at first, are captured the second time, and replayed after that. */
enum { ROWS = 2, LONGEST_ROW = 16, RUNS = 3 };

static bd_status run(bd_model *model, uint64_t seed, bd_buffer *out) {
  const int length = (int)bd_min(LONGEST_ROW, model->max_length);
  const int rows = model->batch_bounds.of[BD_TOKENS] >= ROWS * LONGEST_ROW ? ROWS : 1;
  int32_t ids[ROWS * LONGEST_ROW], positions[ROWS * LONGEST_ROW], offsets[ROWS + 1] = {0};
  const int32_t mask = bd_model_mask_id(model);
  for (int row = 0; row < rows; row++) {
    int32_t *own = ids + offsets[row];
    for (int i = 0; i < length; i++) {
      own[i] = (int32_t)(bd_random_bits(seed, offsets[row] + i) % model->architecture.config->vocabulary);
      if (own[i] == mask) own[i] = mask ? 0 : 1; /* Both batches have the same sizes. */
    }
    if (mask >= 0) own[0] = mask;
    bd_model_number(model, own, length, positions + offsets[row]);
    offsets[row + 1] = offsets[row] + length;
  }
  const bd_results *results;
  BD_CHECK(bd_replica_submit(model, &(bd_sequences){ids, .positions = positions, .offsets = offsets, .count = rows}));
  BD_CHECK(bd_replica_finish(model, &results));
  bd_buffer_append(out, results->of[0].data, bd_bytes(&results->of[0]));
  return bd_buffer_status(out);
}

static double squared_distance(const bd_buffer *a, const bd_buffer *b) {
  double sum = 0;
  for (size_t i = 0; i < a->size / sizeof(float); i++) {
    const double difference = (double)((const float *)a->data)[i] - ((const float *)b->data)[i];
    sum += difference * difference;
  }
  return sum;
}

/* NCCL may add in another order within a graph. That changes a result far less than other tokens do. */
static bool replay_differs(const bd_buffer results[RUNS]) {
  enum { LEAST_RATIO = 16 };
  const bool is_telling = bd_all_within((float *)results[0].data, results[0].size / sizeof(float), INFINITY);
  return is_telling &&
         !(LEAST_RATIO * squared_distance(&results[0], &results[2]) < squared_distance(&results[0], &results[1]));
}

/* The capture has other tokens, so that a replay which leaves a step out does not find its result waiting. */
static bd_status lead(bd_model *model, bool *differs) {
  bd_buffer results[RUNS] = {{0}};
  bd_status status = BD_OK;
  for (int i = 0; i < RUNS && status == BD_OK; i++) status = run(model, i % 2, &results[i]);
  if (status == BD_OK) *differs = replay_differs(results);
  for (int i = 0; i < RUNS; i++) bd_buffer_free(&results[i]);
  bd_replica_dismiss(model);
  return status;
}

bd_status bd_model_rehearse(bd_model *model, const bd_session *session) {
  const bd_gpu *gpu = session->backend->gpu;
  const bd_path_set graphs = BD_ONLY(BD_PATH_GRAPHS);
  if (!gpu || model->replica.size == 1 || !(gpu->choice.paths & ~gpu->choice.forced & graphs)) return BD_OK;
  bool differs = false;
  const bd_status status = model->replica.rank == 0 ? lead(model, &differs) : bd_replica_follow(model, NULL);
  if (bd_agree(&session->world, status) != BD_OK)
    return bd_fail(BD_ERR_DEVICE, "%s; that was a CUDA graph's trial, and BERT_DIST_PATHS=-graphs forbids graphs",
                   bd_error());
  if (!bd_sum(&session->world, differs)) return BD_OK;

  bd_notice("the path graphs is wrong with NCCL's collectives (a replay differs), so it is not used");
  bd_path_choice choice = gpu->choice;
  choice.paths &= ~graphs;
  bd_model_unload(model);
  BD_CHECK(bd_session_use_paths(session, choice));
  BD_CHECK(bd_model_recompile(model, session));
  return bd_model_load(model, session);
}
