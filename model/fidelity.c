#include "model/fidelity.h"

#include <math.h>
#include <string.h>

static const double CLEAR_LOGIT_GAP = 0.1;

static void compare_vectors(bd_fidelity *f, const float *a, const float *b, int64_t width) {
  double ab = 0, aa = 0, bb = 0;
  for (int64_t i = 0; i < width; i++) ab += (double)a[i] * b[i], aa += (double)a[i] * a[i], bb += (double)b[i] * b[i];
  const double cosine = aa > 0 && bb > 0 ? ab / sqrt(aa * bb) : aa == bb;
  f->cosines += cosine;
  f->worst_vector = isfinite(aa) ? fmax(f->worst_vector, 1 - cosine) : INFINITY;
  f->vectors++;
}

static int64_t largest(const float *values, int64_t count, int64_t stride) {
  int64_t best = 0;
  for (int64_t i = 1; i < count; i++) best = values[i * stride] > values[best * stride] ? i : best;
  return best;
}

static void compare_choices(bd_fidelity *f, int64_t a, int64_t b) {
  f->flips += a != b;
  f->choices++;
}

/* Which of two neighbouring rows ranks higher, unless they nearly tie. */
static void compare_order(bd_fidelity *f, float a, float b, bool is_first) {
  if (!is_first && fabsf(b - f->last_scores[1]) > CLEAR_LOGIT_GAP)
    compare_choices(f, a > f->last_scores[0], b > f->last_scores[1]);
  f->last_scores[0] = a, f->last_scores[1] = b;
}

/* Most tokens are in no entity, and would hide the loss of all that are. */
static void compare_labels(bd_fidelity *f, const bd_model *model, int64_t a, int64_t b) {
  const bool is_outside = model->task == BD_TAG && strcmp(model->checkpoint->config.label_names[a], "O") == 0;
  if (a != b || !is_outside) compare_choices(f, a, b);
}

static void compare_scores(bd_fidelity *f, const float *a, const float *b, int64_t width) {
  double difference = 0, scale = 1;
  for (int64_t i = 0; i < width; i++) {
    difference = isfinite(a[i]) ? fmax(difference, fabsf(a[i] - b[i])) : INFINITY;
    scale = fmax(scale, fabsf(b[i]));
  }
  f->worst_score = fmax(f->worst_score, difference / scale);
}

/* Where each sequence's answer starts, and where it ends. */
static void compare_spans(bd_fidelity *f, bd_sequences sequences, const float *a, const float *b) {
  for (const int32_t *offset = sequences.offsets; offset < sequences.offsets + sequences.count; offset++) {
    const int64_t first = 2 * (int64_t)(*offset - *sequences.offsets), length = offset[1] - *offset;
    compare_scores(f, a + first, b + first, 2 * length);
    for (int64_t i = first; i < first + 2; i++)
      compare_choices(f, largest(a + i, length, 2), largest(b + i, length, 2));
  }
}

void bd_compare_outputs(bd_fidelity *f, const bd_model *model, bd_sequences sequences, const bd_outputs *got,
                        const bd_outputs *want) {
  const int64_t rows = want->of[0].shape[0], width = want->of[0].shape[1], cut = model->embedding.dimensions;
  const int32_t *got_tokens = got->of[1].data, *wanted_tokens = want->of[1].data;
  for (int64_t row = 0; row < rows && model->task != BD_ANSWER; row++) {
    const float *a = (const float *)got->of[0].data + row * width, *b = (const float *)want->of[0].data + row * width;
    if (model->task == BD_EMBED) {
      compare_vectors(f, a, b, cut ? bd_min(cut, width) : width);
      continue;
    }
    compare_scores(f, a, b, width);
    if (model->task == BD_FILL_MASK)
      compare_choices(f, got_tokens[row * width], wanted_tokens[row * width]);
    else if (width == 1)
      compare_order(f, *a, *b, f->rows + row == 0);
    else
      compare_labels(f, model, largest(a, width, 1), largest(b, width, 1));
  }
  if (model->task == BD_ANSWER) compare_spans(f, sequences, got->of[0].data, want->of[0].data);
  f->rows += sequences.count;
}
