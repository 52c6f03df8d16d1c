#include "model/paths/rehearsal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "model/paths/qualify.h"
#include "model/replica.h"
#include "model/sequences.h"

enum { MOST_ROWS = 2, LONGEST_ROW = 16, MOST_TOKENS = MOST_ROWS * LONGEST_ROW };

/* What becomes of three batches of the same sizes. The first and the last have the same tokens. The capture has others,
 * so that a replay which leaves a step out does not find its result waiting. */
enum { PLAIN_RUN, CAPTURE, REPLAY, RUNS };

typedef struct {
  int32_t ids[MOST_TOKENS], positions[MOST_TOKENS], offsets[MOST_ROWS + 1];
} rows;

static bd_sequences make_rows(const bd_model *model, uint64_t seed, rows *r) {
  const int length = (int)bd_min(LONGEST_ROW, model->max_length);
  const int count = model->batch_bounds.of[BD_TOKENS] >= MOST_TOKENS ? MOST_ROWS : 1;
  const int32_t mask = bd_model_mask_id(model);
  r->offsets[0] = 0;
  for (int row = 0; row < count; row++) {
    const int32_t first = r->offsets[row];
    for (int32_t token = first; token < first + length; token++) {
      r->ids[token] = (int32_t)(bd_random_bits(seed, token) % model->architecture.config->vocabulary);
      if (r->ids[token] == mask) r->ids[token] = mask ? 0 : 1; /* The number of masks is one of the sizes. */
    }
    if (mask >= 0) r->ids[first] = mask;
    bd_model_number(model, r->ids + first, length, r->positions + first);
    r->offsets[row + 1] = first + length;
  }
  return (bd_sequences){r->ids, .positions = r->positions, .offsets = r->offsets, .count = count};
}

/* Queued ahead, as in a job. */
static bd_status run_all(bd_model *model, bd_buffer results[RUNS]) {
  rows storage[RUNS];
  for (int submitted = 0, finished = 0; finished < RUNS;) {
    if (submitted < RUNS && bd_replica_has_room(model)) {
      const bd_sequences batch = make_rows(model, submitted == CAPTURE, &storage[submitted]);
      BD_CHECK(bd_replica_submit(model, &batch));
      submitted++;
      continue;
    }
    const bd_results *batch;
    BD_CHECK(bd_replica_finish(model, &batch));
    bd_buffer_append(&results[finished], batch->of[0].data, bd_bytes(&batch->of[0]));
    BD_CHECK(bd_buffer_status(&results[finished++]));
  }
  return BD_OK;
}

/* NCCL may add in another order within a graph. That changes a result far less than other tokens do. */
static bool replay_differs(const bd_buffer results[RUNS]) {
  enum { LEAST_RATIO = 4 };
  const float *plain = (const float *)results[PLAIN_RUN].data;
  const int64_t count = (int64_t)(results[PLAIN_RUN].size / sizeof *plain);
  /* These tokens may overflow, or have no sparse terms, which is not the graph's doing. */
  if (!bd_all_within(plain, count, INFINITY) || bd_all_within(plain, count, FLT_MIN)) return false;
  const double of_replay = bd_relative_distance((const float *)results[REPLAY].data, plain, count, 0),
               of_others = bd_relative_distance((const float *)results[CAPTURE].data, plain, count, 0);
  return LEAST_RATIO * of_replay >= fmin(of_others, 1);
}

static bd_status lead(bd_model *model, bool *differs) {
  bd_buffer results[RUNS] = {{0}};
  const bd_status status = run_all(model, results);
  if (status == BD_OK) *differs = replay_differs(results);
  for (int i = 0; i < RUNS; i++) bd_buffer_free(&results[i]);
  bd_replica_dismiss(model);
  return status;
}

/* Neither CUDA nor NCCL can be used again after a failure. */
static bd_status give_up(const bd_gpu *gpu) {
  char cause[BD_MESSAGE_BYTES];
  snprintf(cause, sizeof cause, "%s", bd_error());
  bd_rule_out(gpu, BD_PATH_GRAPHS, BD_FAILED, cause);
  return bd_fail(BD_ERR_DEVICE, "the path graphs fails in this job (%s); the same command now runs without it", cause);
}

bd_status bd_model_rehearse(bd_model *model, const bd_session *session) {
  const bd_gpu *gpu = session->backend->gpu;
  const bd_path_set graphs = BD_ONLY(BD_PATH_GRAPHS);
  if (!gpu || !(gpu->choice.paths & ~gpu->choice.forced & graphs)) return BD_OK;
  bool differs = false;
  const bd_status status = model->replica.rank == 0 ? lead(model, &differs) : bd_replica_follow(model, NULL);
  if (bd_agree(&session->world, status) != BD_OK) return give_up(gpu);
  if (!bd_sum(&session->world, differs)) return BD_OK;

  static const char cause[] = "a job's replay differs from its plain run";
  bd_notice("the path graphs is wrong on this GPU (%s), so it is not used", cause);
  bd_rule_out(gpu, BD_PATH_GRAPHS, BD_WRONG, cause);
  bd_path_choice choice = gpu->choice;
  choice.paths &= ~graphs;
  bd_model_unload(model);
  BD_CHECK(bd_session_use_paths(session, choice));
  BD_CHECK(bd_model_recompile(model, session));
  return bd_model_load(model, session);
}
