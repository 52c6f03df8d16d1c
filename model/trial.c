#include "model/trial.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/cache.h"
#include "base/random.h"
#include "checkpoint/random_model.h"
#include "model/arithmetic.h"
#include "model/fidelity.h"
#include "model/sequences.h"
#include "model/trial_rows.h"

/* Verdicts are cached under it, so it changes with the rows, the limits and the kernels' rounding. */
enum { TRIAL_VERSION = 1 };

/* Limits on 1 - cosine, inside auto's bounds of 1e-4 for the mean and 5e-4 for a row. A row that stands far out from
 * the mean shows that the model magnifies rounding, and then other text has rows that are tens of times worse again. */
static const double most_on_average = 8e-5, most_in_a_row = 4e-4, most_in_an_outlier = 5e-5, outlier_ratio = 25;
/* A probability moves by at most half as much as the logits. */
static const double most_in_a_probability = 0.025, most_in_a_logit = 0.05;

typedef struct {
  char numerics[16]; /* the first that passed; empty if the trial did not fit in memory */
  double error;      /* of the fastest: 1 - cosine, or a difference in scores */
} verdict;

static double error_of(const bd_fidelity *f) { return f->vectors ? f->worst_vector : f->worst_score; }

static bool passes(const bd_fidelity *f, bd_task task) {
  if (!f->vectors) return f->worst_score <= (task == BD_FILL_MASK ? most_in_a_probability : most_in_a_logit);
  const double mean = 1 - f->cosines / (double)f->vectors;
  const bool is_outlier = f->worst_vector > outlier_ratio * mean;
  return mean <= most_on_average && f->worst_vector <= (is_outlier ? most_in_an_outlier : most_in_a_row);
}

/* Integer GEMMs round less than bf16's, and fp32 operands less than bf16 ones. */
static bd_numerics next_more_exact(const bd_model *model, const bd_session *session) {
  const bd_numerics *n = &session->numerics;
  if (!session->backend->has_integers || n->operands == BD_F32) return bd_numerics_of(BD_UNQUANTISED, BD_F32);
  const bool widens_operands = n->products || model->architecture.pre_norm;
  return bd_suit_tables(bd_numerics_of(BD_INT16, widens_operands ? BD_F32 : BD_BF16), model);
}

static bool is_exact(const bd_numerics *n) { return !n->products && n->operands == BD_F32; }

static bool is_barred(const bd_model *model, const bd_numerics *n) {
  return model->architecture.fragile_in_bf16 && n->operands == BD_BF16;
}

/* Local. */
static bd_status judge(const bd_model *given, bd_session session, bd_arena *arena, verdict *out) {
  bd_model model = *given;
  model.prompt_tokens = 0;
  bd_session exact = session;
  exact.numerics = bd_numerics_of(BD_UNQUANTISED, BD_F32);
  bd_sequences rows;
  bd_outputs want, got;
  BD_CHECK(bd_trial_rows(&model, arena, &rows));
  BD_CHECK(bd_run_whole(&model, &exact, rows, arena, &want));
  /* Nothing holds damaged weights, and the job will name the row that they spoil. */
  const bool is_damaged = !bd_all_within(want.of[0].data, bd_elements(&want.of[0]), INFINITY);
  for (; !is_damaged && !is_exact(&session.numerics); session.numerics = next_more_exact(&model, &session)) {
    if (is_barred(&model, &session.numerics)) continue;
    bd_fidelity fidelity = {0};
    BD_CHECK(bd_run_whole(&model, &session, rows, arena, &got));
    bd_compare_outputs(&fidelity, &model, rows, &got, &want);
    if (out->error == 0) out->error = error_of(&fidelity);
    if (passes(&fidelity, model.task)) break;
  }
  snprintf(out->numerics, sizeof out->numerics, "%s", session.numerics.name);
  return BD_OK;
}

/* Collective. Rank 0 judges, and keeps the verdict under `path` unless that is empty. */
static bd_status reach_verdict(const bd_model *model, const bd_session *session, const char *path, verdict *out) {
  *out = (verdict){0};
  bd_arena arena = {0};
  const bd_status status = session->world.rank ? BD_OK : judge(model, *session, &arena, out);
  bd_arena_free(&arena);
  /* Without a cache, the next run reaches the same verdict again. */
  if (session->world.rank == 0 && status == BD_OK && *path) bd_cache_keep(path, out, sizeof *out);
  bd_broadcast(&session->world, 0, out, sizeof *out);
  return bd_agree(&session->world, status == BD_ERR_MEMORY ? BD_OK : status);
}

/* Stands for the weights, the arithmetic, and the settings that shape the outputs. */
static uint64_t key_of(const bd_model *model, const bd_session *session) {
  const bd_config *c = model->architecture.config;
  const bd_embedding_config *e = &model->embedding;
  const uint64_t parts[] = {model->weights_hash,
                            bd_random_seed(session->backend->name),
                            bd_random_seed(session->numerics.name),
                            session->backend->defers_norm != NULL,
                            c->family,
                            c->heads,
                            c->activation,
                            model->task,
                            model->architecture.classifier_pooling,
                            bd_min(model->max_length, BD_LONGEST_TRIAL_ROW),
                            e->sparse,
                            e->dimensions};
  uint64_t key = TRIAL_VERSION;
  for (size_t i = 0; i < BD_COUNT(parts); i++) key = bd_random_bits(key, parts[i]);
  for (int i = 0; i < e->pooling_count; i++) key = bd_random_bits(key, e->pooling[i]);
  return key;
}

/* Collective. */
static bool recall_verdict(const bd_model *model, const bd_session *session, bd_path path, verdict *out) {
  const uint64_t key = key_of(model, session);
  *out = (verdict){0};
  if (bd_cache_path(path, "verdicts", &key, sizeof key) != BD_OK) *path = '\0';
  if (session->world.rank == 0 && *path) bd_cache_read(path, out, sizeof *out);
  bd_broadcast(&session->world, 0, out, sizeof *out);
  return bd_numerics_named(out->numerics);
}

static bool keeps_numerics(const verdict *v, const bd_session *session) {
  return strcmp(v->numerics, session->numerics.name) == 0;
}

typedef struct {
  char text[160];
} reason;

/* Why the verdict is not for the session's numerics. */
static reason reason_for(const verdict *v, const bd_model *model, const bd_session *session) {
  reason r;
  const char *name = session->numerics.name;
  if (!*v->numerics)
    snprintf(r.text, sizeof r.text, "trying %s on this model takes more memory than a rank has", name);
  else if (is_barred(model, &session->numerics))
    snprintf(r.text, sizeof r.text, "%s is not exact enough for this family of models", name);
  else if (model->task == BD_EMBED)
    snprintf(r.text, sizeof r.text, "%s is not exact enough for this model (a trial row's cosine with fp32 is %.5f)",
             name, 1 - v->error);
  else
    snprintf(r.text, sizeof r.text, "%s is not exact enough for this model (a trial row's score is off by %.2g)", name,
             v->error);
  return r;
}

static bd_numerics numerics_of(const verdict *v, const bd_model *model) {
  return bd_suit_tables(*bd_numerics_named(*v->numerics ? v->numerics : "fp32"), model);
}

static void announce(const reason *why, const bd_numerics *chosen, const bd_numerics *fastest) {
  bd_notice("%s, so it runs in %s; --dtype %s chooses speed instead", why->text, chosen->name, fastest->dtype);
}

bool bd_is_on_trial(const bd_session *session) {
  return bd_is_auto(&session->options) && !is_exact(&session->numerics) && !bd_is_random_model(session->options.name);
}

bd_status bd_model_try(const bd_model *model, bd_session *session) {
  if (!bd_is_on_trial(session)) return BD_OK;
  verdict v;
  BD_CHECK(reach_verdict(model, session, "", &v));
  if (keeps_numerics(&v, session)) return BD_OK;
  const reason why = reason_for(&v, model, session);
  const bd_numerics fastest = session->numerics;
  session->numerics = numerics_of(&v, model);
  announce(&why, &session->numerics, &fastest);
  return BD_OK;
}

bd_status bd_model_review(const bd_model *model, const bd_session *session, bd_review *out) {
  *out = (bd_review){0};
  if (!bd_is_on_trial(session)) return BD_OK;
  bd_path path;
  verdict v;
  if (!recall_verdict(model, session, path, &v)) BD_CHECK(reach_verdict(model, session, path, &v));
  if (keeps_numerics(&v, session) || !*v.numerics) return BD_OK;
  snprintf(out->fault, sizeof out->fault, "%s", reason_for(&v, model, session).text);
  snprintf(out->better, sizeof out->better, "%s", v.numerics);
  return BD_OK;
}

static bd_status compile_and_load(bd_model *model, bd_session *session) {
  BD_CHECK(bd_model_compile(model, session, session->world.size, 0));
  return bd_model_deploy(model, session);
}

/* If those numerics do not fit, a model that failed its trial is refused, and one that had none runs as it would have.
 */
static bd_status load_more_exactly(bd_model *model, bd_session *session, const verdict *v) {
  const reason why = reason_for(v, model, session);
  const bd_numerics fastest = session->numerics;
  session->numerics = numerics_of(v, model);
  const bd_status status = bd_model_compile(model, session, session->world.size, 0);
  if (status == BD_ERR_MEMORY && *v->numerics)
    return bd_fail(status, "%s, and in %s, %s; --dtype %s accepts the error", why.text, session->numerics.name,
                   bd_error(), fastest.dtype);
  if (status == BD_ERR_MEMORY) {
    bd_notice("%s, and so does fp32, so it runs untried", why.text);
    session->numerics = fastest;
    return compile_and_load(model, session);
  }
  BD_CHECK(status);
  announce(&why, &session->numerics, &fastest);
  return bd_model_deploy(model, session);
}

/* Loading hashes the weights at no cost, so it comes first, and a sound model's later runs only read a small file. */
bd_status bd_model_start(bd_model *model, bd_session *session) {
  BD_CHECK(compile_and_load(model, session));
  if (!bd_is_on_trial(session)) return BD_OK;
  bd_path path;
  verdict v;
  const bool is_known = recall_verdict(model, session, path, &v);
  if (is_known && keeps_numerics(&v, session)) return BD_OK;
  bd_model_unload(model);
  if (!is_known) BD_CHECK(reach_verdict(model, session, path, &v));
  return keeps_numerics(&v, session) ? compile_and_load(model, session) : load_more_exactly(model, session, &v);
}
