#include "model/self_check.h"

#include <math.h>
#include <string.h>

#include "model/arithmetic.h"
#include "model/fidelity.h"
#include "model/sequences.h"

/* The GPU waits meanwhile. A longer row is a sample by itself. */
enum { SAMPLE_ROWS = 4, SAMPLE_TOKENS = 256 };

/* For one row: the relative distance of its vectors, and the difference of its scores. */
typedef struct {
  double vector, score;
} limits;

static limits limits_of(const bd_numerics *numerics) {
  if (numerics->products) return (limits){0.25, 0.5};
  return numerics->operands == BD_F32 ? (limits){2e-3, 2e-3} : (limits){0.05, 0.1};
}

static int32_t length_of(const bd_sequences *batch, int64_t row) {
  return batch->offsets[row + 1] - batch->offsets[row];
}

static bd_outputs outputs_of(const bd_model *model, const bd_sequences *batch, const bd_tensor *all, int64_t row) {
  bd_outputs rest = {{all[0], all[1]}};
  bd_take_outputs(&rest, bd_output_rows(model, *batch, 0, row));
  return bd_take_outputs(&rest, bd_output_rows(model, *batch, row, 1));
}

typedef struct {
  int count;
  int64_t rows[SAMPLE_ROWS]; /* in the batch */
  int32_t offsets[SAMPLE_ROWS + 1];
} sample;

/* The shortest row of each part of the batch, since a fault may lie in some tiles only. The last part comes first,
 * as it holds their ragged edge. */
static sample choose_sample(const bd_model *model, const bd_sequences *batch, const bd_results *results) {
  sample s = {0};
  for (int part = SAMPLE_ROWS - 1; part >= 0; part--) {
    const bd_range range = bd_shard(batch->count, 1, SAMPLE_ROWS, part);
    if (!range.count) continue;
    int64_t shortest = range.begin;
    for (int64_t row = range.begin; row < range.begin + range.count; row++)
      if (length_of(batch, row) <= length_of(batch, shortest)) shortest = row;
    const int32_t end = s.offsets[s.count] + length_of(batch, shortest);
    const bd_tensor values = outputs_of(model, batch, results->of, shortest).of[0];
    if ((s.count && end > SAMPLE_TOKENS) || !bd_all_within(values.data, bd_elements(&values), INFINITY)) continue;
    s.rows[s.count] = shortest;
    s.offsets[++s.count] = end;
  }
  return s;
}

static bd_status gather(const sample *s, const bd_sequences *batch, bd_arena *arena, bd_sequences *out) {
  *out = (bd_sequences){.offsets = s->offsets, .count = s->count};
  const int32_t *const from[] = {batch->ids, batch->types, batch->positions};
  const int32_t **const to[] = {&out->ids, &out->types, &out->positions};
  for (size_t array = 0; array < BD_COUNT(from); array++) {
    if (!from[array]) continue;
    int32_t *values;
    BD_CHECK(BD_NEW(arena, values, s->offsets[s->count]));
    for (int i = 0; i < s->count; i++)
      memcpy(values + s->offsets[i], from[array] + batch->offsets[s->rows[i]], length_of(out, i) * sizeof *values);
    *to[array] = values;
  }
  return BD_OK;
}

static bd_status run_on_cpu(const bd_model *model, bd_sequences sequences, bd_arena *arena, bd_outputs *out) {
  bd_session cpu = *model->self_check.session;
  cpu.numerics = bd_numerics_of(BD_UNQUANTISED, BD_F32);
  cpu.rank_memory = 0;
  BD_CHECK(bd_cpu_open(cpu.threads, &cpu.backend));
  const bd_status status = bd_run_whole(model, &cpu, sequences, arena, out);
  cpu.backend->close(cpu.backend);
  return status;
}

/* Probabilities can all be small, and then so is any difference between them. Their logarithms are like logits. */
static bd_status take_logarithms(bd_tensor *probabilities, bd_arena *arena) {
  const float *given = probabilities->data, smallest = 1e-9F;
  float *logarithms;
  BD_CHECK(BD_NEW(arena, logarithms, bd_elements(probabilities)));
  for (int64_t i = 0; i < bd_elements(probabilities); i++) logarithms[i] = logf(fmaxf(given[i], smallest));
  probabilities->data = logarithms;
  return BD_OK;
}

/* Some models' vectors are all alike, so that another row's would be within the limit. */
static bool is_another_rows(const bd_tensor *got, const bd_tensor *all, double own_distance) {
  const int64_t width = got->shape[1];
  for (int64_t row = 0; got->shape[0] == 1 && row < all->shape[0]; row++)
    if (2 * bd_relative_distance(got->data, (const float *)all->data + row * width, width, 0) < own_distance)
      return true;
  return false;
}

typedef struct {
  int count;
  double error; /* of one of them */
} strays;

static void compare_vectors(const bd_model *model, const bd_tensor *got, const bd_tensor *want, const bd_tensor *all,
                            strays *found) {
  const double floor = model->embedding.sparse ? 1 : 0; /* A row may have next to no terms. */
  const double error = bd_relative_distance(got->data, want->data, bd_elements(want), floor);
  if (error > limits_of(&model->self_check.session->numerics).vector || is_another_rows(got, all, error))
    *found = (strays){found->count + 1, error};
}

static bd_status compare_scores(const bd_model *model, bd_sequences row, bd_outputs got, bd_outputs want,
                                bd_arena *arena, strays *found) {
  if (model->task == BD_FILL_MASK) {
    BD_CHECK(take_logarithms(&got.of[0], arena));
    BD_CHECK(take_logarithms(&want.of[0], arena));
  }
  bd_fidelity f = {0};
  bd_compare_outputs(&f, model, row, &got, &want);
  if (f.worst_score > limits_of(&model->self_check.session->numerics).score)
    *found = (strays){found->count + 1, f.worst_score};
  return BD_OK;
}

/* A type that the user named may be too coarse for a rare row, which is no fault of the card. */
static bd_status judge(const bd_session *session, strays found, int rows) {
  const bool promises_every_row = bd_is_auto(&session->options) || session->numerics.operands == BD_F32;
  if (found.count <= (promises_every_row ? 0 : rows / 2)) return BD_OK;
  return bd_fail(BD_ERR_DEVICE,
                 "%s differs from the CPU on %d of %d checked rows, on one by %.3g%%: "
                 "bert_dist doctor checks the card%s, and --device cpu works",
                 session->backend->description, found.count, rows, 100 * found.error,
                 promises_every_row ? "" : ", --dtype auto is more exact");
}

static bd_status compare(const bd_model *model, const sample *s, const bd_results *results, bd_arena *arena) {
  const bd_sequences *batch = &model->self_check.batch;
  bd_sequences sequences;
  bd_outputs cpu;
  BD_CHECK(gather(s, batch, arena, &sequences));
  BD_CHECK(run_on_cpu(model, sequences, arena, &cpu));
  strays found = {0};
  for (int i = 0; i < s->count; i++) {
    const bd_outputs got = outputs_of(model, batch, results->of, s->rows[i]),
                     want = outputs_of(model, &sequences, cpu.of, i);
    if (model->task == BD_EMBED)
      compare_vectors(model, got.of, want.of, cpu.of, &found);
    else
      BD_CHECK(compare_scores(model, (bd_sequences){.offsets = s->offsets + i, .count = 1}, got, want, arena, &found));
  }
  return judge(model->self_check.session, found, s->count);
}

bd_status bd_check_against_cpu(bd_model *model, const bd_results *results) {
  const sample s = choose_sample(model, &model->self_check.batch, results);
  if (!s.count) return BD_OK;
  bd_arena arena = {0};
  const bd_status status = compare(model, &s, results, &arena);
  bd_arena_free(&arena);
  if (status == BD_OK) model->self_check.session = NULL;
  return status;
}
