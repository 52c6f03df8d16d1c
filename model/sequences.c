#include "model/sequences.h"

#include <math.h>

#include "kernels/reference/reference.h"
#include "placement/passes.h"

bd_status bd_model_prompted(const bd_model *model, bd_text text, bd_buffer *scratch, bd_text *out) {
  *out = text;
  if (!model->prompt.size) return BD_OK;
  scratch->size = 0;
  bd_buffer_append(scratch, model->prompt.data, model->prompt.size);
  bd_buffer_append(scratch, text.data, text.size);
  *out = (bd_text){scratch->data, scratch->size};
  return bd_buffer_status(scratch);
}

bd_status bd_check_not_empty(int length) {
  return length ? BD_OK : bd_fail(BD_ERR_INPUT, "the text has no tokens, and the model adds none");
}

void bd_model_number(const bd_model *model, const int32_t *ids, int length, int32_t *positions) {
  const int32_t first = model->checkpoint->config.first_position, padding = first - 1;
  for (int32_t i = 0, next = first; i < length; i++) positions[i] = ids[i] == padding ? padding : next++;
}

bool bd_batch_has_room(const bd_model *model, const bd_sequences *batch, int64_t total) {
  /* Batches of even size, so that the last is not a sliver that pays for all the weights. */
  const int64_t aim = bd_ceil_div(total, bd_max(bd_ceil_div(total, model->batch_tokens), 1));
  const int32_t first = batch->offsets[0], *end = batch->offsets + batch->count;
  return end[0] - first < aim && end[1] - first <= model->batch_tokens &&
         batch->count < model->batch_bounds.of[BD_SEQUENCES];
}

double bd_relative_distance(const float *got, const float *want, int64_t count, double floor) {
  double distance = 0, length = 0;
  for (int64_t i = 0; i < count; i++) {
    const double difference = (double)got[i] - want[i];
    distance += difference * difference;
    length += (double)want[i] * want[i];
  }
  if (distance == 0) return 0;
  return isfinite(distance) ? sqrt(distance) / fmax(sqrt(length), floor) : INFINITY;
}

bool bd_all_within(const float *values, int64_t count, float limit) {
  int outside = 0;
  for (int64_t i = 0; i < count; i++) outside |= !(fabsf(values[i]) < limit);
  return !outside;
}

BD_VECTORISED static int64_t count_from(const float *weights, int64_t width, float least) {
  int32_t count = 0;
  for (int64_t i = 0; i < width; i++) count += weights[i] >= least;
  return count;
}

/* Zeroes all but the `most` largest. Floats that are not negative are ordered as their bits are, so the least one to
 * keep is found bit by bit, with no sorting and no memory. */
static void keep_largest_terms(float *weights, int64_t width, int most) {
  union {
    uint32_t bits;
    float value;
  } least = {0};
  for (uint32_t bit = 1u << 30; bit; bit >>= 1) {
    least.bits |= bit;
    if (count_from(weights, width, least.value) < most) least.bits ^= bit;
  }
  int64_t excess = count_from(weights, width, least.value) - most;
  for (int64_t i = width - 1; i >= 0; i--) {
    const bool loses_tie = weights[i] == least.value && excess > 0;
    excess -= loses_tie;
    if (weights[i] < least.value || loses_tie) weights[i] = 0;
  }
}

static const char *likely_cause(const bd_model *model, const bd_session *session) {
  if (bd_has_fixed_scales(&model->graph))
    return "an activation saturated fp8's fixed scales. Use --dtype auto, or set BERT_DIST_PATHS=-deferred-norms to "
           "give each token its own scale";
  return session->numerics.operands == BD_F16 ? "the model may overflow fp16, which --dtype bf16 avoids"
                                              : "the model's weights may be damaged";
}

bd_status bd_model_finish_rows(const bd_model *model, const bd_session *session, float *values, int64_t rows,
                               int64_t width) {
  if (!bd_all_within(values, rows * width, INFINITY))
    return bd_fail(BD_ERR_MODEL, "the result is not finite: %s", likely_cause(model, session));
  for (int64_t row = 0; model->embedding.most_terms && row < rows; row++)
    keep_largest_terms(values + row * width, width, model->embedding.most_terms);
  for (int64_t row = 0; model->normalize_after_cut && row < rows; row++)
    bd_normalize_row(values + row * width, values + row * width, bd_model_width(model));
  return BD_OK;
}
