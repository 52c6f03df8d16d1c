#include "launch/qualify/batches.h"

#include "base/random.h"
#include "model/sequences.h"

enum { SINGLE_ROW_TOKENS = 128, LONGEST_USUAL_ROW = 160, ROWS_FOR_EACH_LONG_ONE = 16 };

/* Like a job's: of mixed lengths, and a little short of full, so that tiles have a ragged edge and graphs filler. */
static int64_t cut_into_rows(const bd_model *model, int32_t *offsets) {
  const int64_t tokens = model->batch_tokens - model->batch_tokens / 64 - 1;
  const int32_t single = (int32_t)bd_min(bd_min(SINGLE_ROW_TOKENS, model->max_length), tokens / 3);
  int64_t rows = 1;
  offsets[1] = single;
  while (offsets[rows] < tokens - single && rows + 1 < model->batch_bounds.of[BD_SEQUENCES]) {
    const int64_t usual = 1 + (int64_t)(bd_random_bits(0, rows) % bd_min(LONGEST_USUAL_ROW, model->max_length));
    const int64_t length = rows % ROWS_FOR_EACH_LONG_ONE ? usual : model->max_length;
    offsets[rows + 1] = (int32_t)bd_min(offsets[rows] + length, tokens - single);
    rows++;
  }
  offsets[rows + 1] = offsets[rows] + single;
  return rows + 1;
}

bd_status bd_make_path_batches(const bd_model *model, bd_arena *arena, bd_path_batches *out) {
  int32_t *offsets;
  BD_CHECK(BD_NEW(arena, offsets, model->batch_bounds.of[BD_SEQUENCES] + 1));
  const int64_t rows = cut_into_rows(model, offsets);
  const int own_tokens = model->architecture.config->vocabulary / model->layout.tp;
  for (int variant = 0; variant < BD_VARIANTS; variant++) {
    int32_t *ids, *positions;
    BD_CHECK(BD_NEW(arena, ids, offsets[rows]));
    BD_CHECK(BD_NEW(arena, positions, offsets[rows]));
    for (int32_t token = 0; token < offsets[rows]; token++)
      ids[token] = (int32_t)(bd_random_bits(1 + variant, token) % own_tokens);
    for (const int32_t *start = offsets; start < offsets + rows; start++)
      bd_model_number(model, ids + *start, start[1] - *start, positions + *start);
    bd_sequences batch = {ids, .positions = positions, .offsets = offsets, .count = rows};
    out->of[BD_FULL_BATCH][variant] = batch;
    batch.offsets += variant * (rows - 1);
    batch.count = 1;
    out->of[BD_ONE_ROW][variant] = batch;
  }
  return BD_OK;
}
