#include "model/fidelity.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { TELLING_ROWS = 16, FLIPS_ALWAYS_ALLOWED = 2, CHOICES_FOR_EACH_FLIP = 10 };
static const double LOWEST_MEAN_COSINE = 0.995, CLEAR_LOGIT_GAP = 0.1;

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
    for (int64_t i = first; i < first + 2; i++)
      compare_choices(f, largest(a + i, length, 2), largest(b + i, length, 2));
  }
}

void bd_compare_outputs(bd_fidelity *f, const bd_model *model, bd_sequences sequences, const bd_outputs *got,
                        const bd_outputs *want) {
  const int64_t rows = want->of[0].shape[0], width = want->of[0].shape[1], cut = model->embedding.dimensions;
  const int32_t *got_tokens = got->of[1].data, *wanted_tokens = want->of[1].data;
  for (int64_t row = 0; row < rows; row++) {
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
    else if (model->task != BD_ANSWER)
      compare_labels(f, model, largest(a, width, 1), largest(b, width, 1));
  }
  if (model->task == BD_ANSWER) compare_spans(f, sequences, got->of[0].data, want->of[0].data);
  f->rows += sequences.count;
}

bool bd_fidelity_is_settled(const bd_fidelity *f) {
  const bool is_telling = f->vectors || f->choices >= CHOICES_FOR_EACH_FLIP || f->rows >= TELLING_ROWS;
  return is_telling && f->cosines >= LOWEST_MEAN_COSINE * f->vectors && f->flips <= f->choices / CHOICES_FOR_EACH_FLIP;
}

/* A good model has stray rows, so a small sample fails only if perfect rows would not make up for it. */
bool bd_fidelity_suffices(const bd_fidelity *f) {
  const double leeway = fmax(1, (double)TELLING_ROWS / (double)bd_max(f->rows, 1));
  return f->vectors - f->cosines <= (1 - LOWEST_MEAN_COSINE) * leeway * f->vectors &&
         f->flips <= bd_max(FLIPS_ALWAYS_ALLOWED, f->choices / CHOICES_FOR_EACH_FLIP);
}

void bd_fidelity_describe(bd_buffer *out, const bd_fidelity *f, const bd_session *session) {
  bd_buffer_printf(out, "%s against %s on %" PRId64 " row%s: ", session->numerics.dtype, session->yardstick.dtype,
                   f->rows, f->rows == 1 ? "" : "s");
  if (f->vectors) bd_buffer_printf(out, "mean cosine %.4f", f->cosines / f->vectors);
  if (!f->vectors) bd_buffer_printf(out, "%" PRId64 " of %" PRId64 " choices flip", f->flips, f->choices);
  if (bd_fidelity_suffices(f)) return;
  if (f->vectors) bd_buffer_printf(out, ", below %g", LOWEST_MEAN_COSINE);
  if (!f->vectors) bd_buffer_printf(out, ", more than 1 in %d", CHOICES_FOR_EACH_FLIP);
}

bd_fidelity bd_fidelity_total(const bd_fidelity *own, const bd_group *world) {
  bd_fidelity total = {.rows = bd_sum(world, own->rows)};
  total.vectors = bd_sum(world, own->vectors);
  total.choices = bd_sum(world, own->choices);
  total.flips = bd_sum(world, own->flips);
  total.cosines = 1e-9 * (double)(int64_t)bd_sum(world, llround(1e9 * own->cosines));
  return total;
}
