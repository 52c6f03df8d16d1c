#include "model/sample.h"

#include <inttypes.h>
#include <math.h>

#include "base/random.h"
#include "model/sequences.h"

enum { ROWS_PER_DOUBLING = 16, GROWTH_BETWEEN_CHECKS = 4, FEWEST_TOKENS_IN_A_RUN = 2048 };
enum { TELLING_ROWS = 16, TELLING_ROWS_MIDWAY = 128, FLIPS_ALWAYS_ALLOWED = 2, CHOICES_FOR_EACH_FLIP = 10 };
static const double LOWEST_MEAN_COSINE = 0.995;

static int64_t power_of_two_within(int64_t limit) { return (int64_t)1 << (63 - __builtin_clzll(bd_max(limit, 1))); }

/* One item from each stratum, at a place that no period in the input can follow. */
int64_t bd_sample_weight(int64_t index, int64_t list) {
  const int64_t stratum = power_of_two_within(index / ROWS_PER_DOUBLING) * power_of_two_within(list + 1);
  const int64_t place = index % stratum;
  return place == (int64_t)(bd_random_bits(list, index - place) % stratum) ? stratum : 0;
}

static void add_sequence(bd_sample *sample, bd_sequences batch, int64_t s, const bd_outputs *outputs) {
  const int32_t first = batch.offsets[s];
  const size_t bytes = (batch.offsets[s + 1] - first) * sizeof(int32_t);
  if (!sample->offsets.size) bd_buffer_append(&sample->offsets, &(int32_t){0}, sizeof(int32_t));
  bd_buffer_append(&sample->ids, batch.ids + first, bytes);
  bd_buffer_append(&sample->types, batch.types + first, bytes);
  bd_buffer_append(&sample->positions, batch.positions + first, bytes);
  bd_buffer_append(&sample->offsets, &(int32_t){(int32_t)(sample->ids.size / sizeof(int32_t))}, sizeof(int32_t));
  for (size_t i = 0; i < BD_COUNT(outputs->of) && outputs->of[i].dims; i++)
    bd_buffer_append(&sample->outputs[i], outputs->of[i].data, bd_bytes(&outputs->of[i]));
}

#define BUFFERS_OF(s) \
  { &(s)->weights, &(s)->ids, &(s)->types, &(s)->positions, &(s)->offsets, &(s)->outputs[0], &(s)->outputs[1] }

bd_status bd_sample_add(bd_sample *sample, const bd_model *model, bd_sequences batch, const bd_outputs *outputs,
                        const int64_t *weights) {
  bd_outputs rest = sample->form = *outputs;
  for (int64_t s = 0; s < batch.count; s++) {
    const bd_outputs own = bd_take_outputs(&rest, bd_output_rows(model, batch, s, 1));
    /* A row that is not finite ends the job with a message that names the cause. */
    if (!weights[s] || !bd_all_within(own.of[0].data, bd_elements(&own.of[0]), INFINITY)) continue;
    add_sequence(sample, batch, s, &own);
    bd_buffer_append(&sample->weights, &weights[s], sizeof weights[s]);
    sample->waiting_weight += (double)weights[s];
  }
  const bd_buffer *const buffers[] = BUFFERS_OF(sample);
  for (size_t i = 0; i < BD_COUNT(buffers); i++) BD_CHECK(bd_buffer_status(buffers[i]));
  return BD_OK;
}

/* The loaded model has most of the memory. */
static int64_t tokens_in_a_run(const bd_model *model) {
  return bd_max(model->batch_tokens / 4, FEWEST_TOKENS_IN_A_RUN);
}

bool bd_sample_is_due(const bd_sample *sample, const bd_model *model) {
  return sample->waiting_weight > (GROWTH_BETWEEN_CHECKS - 1) * sample->estimate.rows ||
         (int64_t)(sample->ids.size / sizeof(int32_t)) >= tokens_in_a_run(model);
}

static void weigh(bd_estimate *e, const bd_fidelity *before, double weight) {
  const bd_fidelity *after = &e->checked;
  e->rows += weight;
  e->vectors += weight * (double)(after->vectors - before->vectors);
  e->cosines += weight * (after->cosines - before->cosines);
  e->choices += weight * (double)(after->choices - before->choices);
  e->flips += weight * (double)(after->flips - before->flips);
}

/* Takes the run's outputs off `got`. */
static bd_status check_run(bd_estimate *e, const bd_model *model, const bd_session *yardstick, bd_sequences run,
                           const int64_t *weights, bd_outputs *got) {
  bd_arena arena = {0};
  bd_outputs want;
  const bd_status status = bd_run_whole(model, yardstick, run, &arena, &want);
  for (int64_t s = 0; status == BD_OK && s < run.count; s++) {
    const int64_t rows = bd_output_rows(model, run, s, 1);
    const bd_outputs own = bd_take_outputs(got, rows), wanted = bd_take_outputs(&want, rows);
    const bd_fidelity before = e->checked;
    bd_compare_outputs(&e->checked, model, (bd_sequences){.offsets = run.offsets + s, .count = 1}, &own, &wanted);
    weigh(e, &before, (double)weights[s]);
  }
  bd_arena_free(&arena);
  return status;
}

bd_status bd_sample_check(bd_sample *sample, const bd_model *model, const bd_session *session) {
  if (model->queue.count) return bd_fail(BD_ERR_USAGE, "a sample cannot be checked while other ranks wait on a batch");
  bd_session yardstick = *session;
  yardstick.numerics = session->yardstick;
  yardstick.rank_memory = 0;
  bd_outputs got = sample->form;
  for (size_t i = 0; i < BD_COUNT(got.of); i++) got.of[i].data = sample->outputs[i].data;
  const int64_t *weights = (const int64_t *)sample->weights.data;
  bd_sequences run = {(int32_t *)sample->ids.data, (int32_t *)sample->types.data, (int32_t *)sample->positions.data,
                      (int32_t *)sample->offsets.data, .count = 0};
  for (int64_t left = (int64_t)(sample->weights.size / sizeof *weights); left; left -= run.count) {
    run.count = 1;
    while (run.count < left && run.offsets[run.count] - run.offsets[0] < tokens_in_a_run(model)) run.count++;
    BD_CHECK(check_run(&sample->estimate, model, &yardstick, run, weights, &got));
    run.offsets += run.count;
    weights += run.count;
  }
  bd_sample_free(sample);
  return BD_OK;
}

void bd_sample_free(bd_sample *sample) {
  bd_buffer *const buffers[] = BUFFERS_OF(sample);
  for (size_t i = 0; i < BD_COUNT(buffers); i++) bd_buffer_free(buffers[i]);
  sample->waiting_weight = 0;
}

/* In fixed point, so that the order of the ranks does not show. */
static double total_of(const bd_group *world, double own) {
  return 1e-6 * (double)(int64_t)bd_sum(world, llround(1e6 * own));
}

bd_estimate bd_estimate_total(const bd_estimate *own, const bd_group *world) {
  bd_estimate total = {.checked.rows = bd_sum(world, own->checked.rows)};
  total.checked.choices = bd_sum(world, own->checked.choices);
  total.checked.flips = bd_sum(world, own->checked.flips);
  total.vectors = total_of(world, own->vectors);
  total.cosines = total_of(world, isfinite(own->cosines) ? own->cosines : 0);
  total.choices = total_of(world, own->choices);
  total.flips = total_of(world, own->flips);
  return total;
}

/* A good model has stray rows, so a small sample fails only if perfect rows would not make up for it. Midway, the rows
 * in hand depend on which worker was first, so it takes more of them. */
static bool suffices(const bd_estimate *e, bool is_final) {
  const double rows = (double)bd_max(e->checked.rows, 1);
  const double leeway = fmax(1, (is_final ? TELLING_ROWS : TELLING_ROWS_MIDWAY) / rows);
  const double flip_share = (is_final ? 1 : leeway) / CHOICES_FOR_EACH_FLIP;
  return e->vectors - e->cosines <= (1 - LOWEST_MEAN_COSINE) * leeway * e->vectors &&
         (e->checked.flips <= FLIPS_ALWAYS_ALLOWED || e->flips <= flip_share * e->choices);
}

void bd_estimate_describe(bd_buffer *out, const bd_estimate *e, const bd_session *session) {
  const bd_fidelity *f = &e->checked;
  bd_buffer_printf(out, "%s against %s on %" PRId64 " row%s: ", session->numerics.dtype, session->yardstick.dtype,
                   f->rows, f->rows == 1 ? "" : "s");
  if (e->vectors > 0)
    bd_buffer_printf(out, "mean cosine %.4f", e->cosines / e->vectors);
  else
    bd_buffer_printf(out, "%" PRId64 " of %" PRId64 " choices flip", f->flips, f->choices);
}

bd_status bd_estimate_check(const bd_estimate *e, const bd_session *session, bool is_final) {
  if (suffices(e, is_final)) return BD_OK;
  bd_buffer line = {0};
  bd_estimate_describe(&line, e, session);
  if (e->vectors > 0)
    bd_buffer_printf(&line, ", below %g", LOWEST_MEAN_COSINE);
  else
    bd_buffer_printf(&line, ", which for the whole job is more than 1 in %d", CHOICES_FOR_EACH_FLIP);
  bd_set_error("%.*s; use --dtype auto for this model", (int)line.size, line.data);
  bd_buffer_free(&line);
  return BD_ERR_MODEL;
}
