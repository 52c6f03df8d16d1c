/* Chooses a model's batch size and layout. */
#include "model/choice.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/words.h"
#include "dist/hosts.h"

enum {
  GPU_BATCH_TOKENS = 32768,
  WIDE_RESULT_BATCH_TOKENS = 2048,
  TOKENS_PER_THREAD = 512,
  FEWEST_CPU_TOKENS = 1024,
  MOST_CPU_TOKENS = 16384,
  TYPICAL_ROW_TOKENS = 128,
  TYPICAL_JOB_BATCHES = 100
};

/* A smaller gain is within the timings' noise, and leaves the plainer layout chosen. */
static const double worthwhile_gain = 1.02;

static bd_status refuse_layout(const bd_model *model, int ranks, int tp, int pp) {
  const bd_config *c = &model->checkpoint->config;
  const int heads = c->key_heads;
  const char *more = ranks == 1 ? " (start more with mpirun -np)" : "s";
  if (pp > c->layers) return bd_fail(BD_ERR_USAGE, "--pp %d is more than the model's %d layers", pp, c->layers);
  if (ranks % pp) return bd_fail(BD_ERR_USAGE, "--pp %d does not divide the %d rank%s", pp, ranks, more);
  if (ranks % tp)
    bd_set_error("--tp %d does not divide the %d rank%s", tp, ranks, more);
  else if (ranks % (tp * pp))
    bd_set_error("--tp %d times --pp %d does not divide the %d ranks", tp, pp, ranks);
  else
    bd_set_error("--tp %d is more than the model's %d %s heads", tp, heads, heads == c->heads ? "attention" : "key");
  bd_set_error("%s; values that work: 1", bd_error());
  for (int other = 2; other <= heads; other++)
    if (bd_model_can_split(model, ranks, other, pp)) bd_set_error("%s, %d", bd_error(), other);
  return BD_ERR_USAGE;
}

/* Collective. */
static bd_status compile_share(bd_model *model, const bd_session *session, int ranks, int rank, bd_layout layout) {
  return bd_agree(&session->world, bd_model_compile_share(model, session, ranks, rank, layout));
}

static size_t bytes_of_share(const bd_model *model) {
  return model->program.weight_bytes + model->program.activation_bytes;
}

/* On a GPU, the links that a layout opens take memory too. */
static size_t room_for_share(const bd_session *session, bd_layout layout) {
  const bd_backend *backend = session->backend;
  if (!backend->link_bytes) return session->rank_memory;
  const int links = (layout.tp > 1) + (layout.pp > 1);
  return bd_min(session->rank_memory, backend->memory_bytes - links * backend->link_bytes);
}

/* Collective. */
static bool fits_everywhere(const bd_session *session, bd_layout layout, size_t bytes) {
  return bd_sum(&session->world, bytes > room_for_share(session, layout)) == 0;
}

/* Collective. The fullest rank is the first of the last stage, with the head, or of the first stage, with the
 * embeddings and the most layers. Leaves compiled the share of the leader of this rank's replica. */
static bd_status weigh(bd_model *model, const bd_session *session, int ranks, bd_layout layout, bd_candidate *out) {
  const int replica = layout.tp * layout.pp, leader = session->world.rank % ranks / replica * replica;
  size_t bytes = 0;
  for (int ends = layout.pp > 1; ends >= 0; ends--) {
    const int rank = leader + ends * (replica - layout.tp);
    BD_CHECK(compile_share(model, session, ranks, rank, layout));
    bytes = bd_max(bytes, bytes_of_share(model));
  }
  *out = (bd_candidate){model->layout, bytes, .fits = fits_everywhere(session, layout, bytes)};
  return BD_OK;
}

/* Collective. As `weigh`, but leaves this rank's own share compiled. Ranks that all exist each weigh their own. */
static bd_status adopt(bd_model *model, const bd_session *session, int ranks, bd_layout layout, bd_candidate *out) {
  const bool all_exist = ranks <= session->world.size;
  if (!all_exist) BD_CHECK(weigh(model, session, ranks, layout, out));
  BD_CHECK(compile_share(model, session, ranks, session->world.rank % ranks, layout));
  const size_t bytes = bytes_of_share(model);
  if (all_exist) *out = (bd_candidate){model->layout, bytes, .fits = fits_everywhere(session, layout, bytes)};
  return BD_OK;
}

/* Sequence parallelism sends no more bytes and saves work, so it is the plain way to split. */
static bd_layout plain_layout(const bd_model_options *options, int64_t tp, int64_t pp) {
  return (bd_layout){(int)bd_max(tp, 1), (int)bd_max(pp, 1), options->split_tokens != BD_NO,
                     options->overlap == BD_YES};
}

static bd_status list_variants(bd_model *model, const bd_session *session, const bd_question *question, bd_layout plain,
                               bd_buffer *out) {
  const bd_model_options *options = &session->options;
  const bool may_overlap = plain.tp > 1 && !options->overlap && bd_weighs_overlap(session->backend);
  const bool may_keep_tokens = plain.tp > 1 && !options->split_tokens;
  for (int overlaps = 0; overlaps <= may_overlap; overlaps++)
    for (int keeps_tokens = 0; keeps_tokens <= may_keep_tokens; keeps_tokens++) {
      const bd_layout layout = {plain.tp, plain.pp, plain.splits_tokens && !keeps_tokens, plain.overlaps || overlaps};
      bd_candidate candidate;
      const bd_status status = weigh(model, session, question->ranks, layout, &candidate);
      if (status == BD_ERR_MODEL && out->size) continue; /* no kernel takes such thin shares */
      BD_CHECK(status);
      if (question->rates) candidate.cost = bd_predict(model, question->rates, question->shape);
      bd_buffer_append(out, &candidate, sizeof candidate);
    }
  return BD_OK;
}

bd_status bd_list_candidates(bd_model *model, const bd_session *session, const bd_question *question, bd_buffer *out) {
  const bd_model_options *options = &session->options;
  for (int replica = 1; replica <= question->ranks; replica++)
    for (int pp = 1; pp <= replica && question->ranks % replica == 0; pp++) {
      const int tp = replica / pp;
      if (replica % pp || (options->tp && tp != options->tp) || (options->pp && pp != options->pp)) continue;
      if (bd_model_can_split(model, question->ranks, tp, pp))
        BD_CHECK(list_variants(model, session, question, plain_layout(options, tp, pp), out));
    }
  return bd_agree(&session->world, bd_buffer_status(out));
}

/* Collective. Tries a wider split than `tried` along one axis or, with the other at its widest, both. */
static bd_status find_fit(bd_model *model, const bd_session *session, bd_layout tried, bd_candidate *out) {
  const bd_config *c = &model->checkpoint->config;
  *out = (bd_candidate){0};
  for (int tp = tried.tp, pp = tried.pp; !out->fits && (tp < c->key_heads || pp < c->layers);) {
    *(tp < c->key_heads ? &tp : &pp) += 1;
    const bd_status status = weigh(model, session, tp * pp, plain_layout(&session->options, tp, pp), out);
    if (status != BD_ERR_MODEL) BD_CHECK(status);
  }
  return BD_OK;
}

static bd_words options_of(bd_layout layout) {
  bd_words words;
  const int size = snprintf(words.text, sizeof words.text, "--tp %d", layout.tp);
  if (layout.pp > 1) snprintf(words.text + size, sizeof words.text - size, " --pp %d", layout.pp);
  return words;
}

static bd_status refuse_size(bd_model *model, const bd_session *session, const bd_candidate *smallest) {
  bd_candidate wider;
  BD_CHECK(find_fit(model, session, smallest->layout, &wider));
  bd_set_error("at %s a rank needs %s, but has %s", options_of(smallest->layout).text,
               bd_bytes_in_words(smallest->bytes).text,
               bd_bytes_in_words(room_for_share(session, smallest->layout)).text);
  if (!wider.fits) return bd_fail(BD_ERR_MEMORY, "%s, and no --tp would fit in that, with any --pp", bd_error());
  return bd_fail(BD_ERR_MEMORY, "%s; %s would fit, if each rank had as much", bd_error(),
                 options_of(wider.layout).text);
}

bd_batch_shape bd_goal_shape(const bd_model *model, const bd_session *session, int64_t exact_tokens) {
  const int64_t length = exact_tokens ? model->max_length : bd_min(model->max_length, TYPICAL_ROW_TOKENS);
  const bool one_row = !exact_tokens && bd_chose(session->options.goal, "latency");
  return (bd_batch_shape){one_row ? 1 : bd_max(model->batch_tokens / length, 1), length};
}

double bd_merit(const bd_candidate *candidate, const bd_question *question, bool for_latency) {
  if (for_latency) return 1 / candidate->cost.latency;
  const bd_batch_shape shape = question->shape;
  const int replicas = question->ranks / candidate->layout.tp / candidate->layout.pp;
  return (double)(replicas * shape.rows * shape.length * TYPICAL_JOB_BATCHES) /
         bd_cost_of_batches(&candidate->cost, TYPICAL_JOB_BATCHES);
}

/* Collective. The best that fits or, if none does, the smallest. Without rates, the first that fits is the best. */
static bd_status pick(bd_model *model, const bd_session *session, const bd_question *question, bd_candidate *best,
                      int *fitting) {
  bd_buffer list = {0};
  const bd_status status = bd_list_candidates(model, session, question, &list);
  const bd_candidate *candidates = (const bd_candidate *)list.data;
  double best_merit = 0;
  *fitting = 0;
  for (size_t i = 0; status == BD_OK && i < list.size / sizeof *candidates; i++) {
    const bd_candidate *c = &candidates[i];
    const double merit = question->rates ? bd_merit(c, question, bd_chose(session->options.goal, "latency")) : 1;
    const bool better = c->fits ? merit > best_merit * worthwhile_gain : !*fitting && (!i || c->bytes < best->bytes);
    if (better) *best = *c;
    if (better && c->fits) best_merit = merit;
    *fitting += c->fits;
  }
  bd_buffer_free(&list);
  bd_broadcast(&session->world, 0, best, sizeof *best);
  return status;
}

/* Collective. Why the plainest layout that the options allow needs no comparing, or NULL if it does. */
static const char *plain_reason(const bd_session *session, const bd_question *question, bd_layout plain) {
  const bd_model_options *options = &session->options;
  const bool for_latency = bd_chose(options->goal, "latency");
  if (plain.tp == 1 && plain.pp == question->ranks) return plain.pp > 1 ? "as --pp says" : "the model fits on one rank";
  if (options->tp && options->pp && options->split_tokens && options->overlap) return "as the options say";
  if (for_latency && !options->tp) return NULL;
  if (plain.tp == 1 && plain.pp > 1) return "as --pp says";
  if (plain.tp == 1) return options->tp ? "as --tp says" : "the model fits on one rank, and replicas exchange nothing";
  const int per_host = question->rates ? question->rates->ranks_per_host : bd_ranks_per_host(&session->world);
  const bool one_host = per_host >= (question->rates ? question->ranks : session->world.size);
  return one_host || per_host % plain.tp == 0 ? "as --tp says" : NULL;
}

/* Collective. Chooses for the present batch size. */
static bd_status choose_layout(bd_model *model, bd_session *session, bd_question question, bd_candidate *best) {
  const bd_layout plain = plain_layout(&session->options, session->options.tp, session->options.pp);
  if (plain.tp * plain.pp > 1) bd_order_by_host(&session->world);
  model->mesh_reason = plain_reason(session, &question, plain);
  if (model->mesh_reason) BD_CHECK(adopt(model, session, question.ranks, plain, best));
  if (model->mesh_reason && best->fits) return BD_OK;

  bd_order_by_host(&session->world);
  if (!question.shape.rows) question.shape = bd_goal_shape(model, session, question.exact_tokens);
  int fitting;
  BD_CHECK(pick(model, session, &question, best, &fitting));
  if (fitting > 1 && !question.rates) {
    bd_rates rates;
    bd_path kept_in;
    BD_CHECK(bd_recall_rates(session, &model->checkpoint->config, &rates, kept_in));
    question.rates = &rates;
    BD_CHECK(pick(model, session, &question, best, &fitting));
  }
  model->mesh_reason = fitting == 1 ? "the only layout that fits"
                       : bd_chose(session->options.goal, "latency")
                           ? "the lowest predicted latency of the layouts that fit"
                           : "the highest predicted throughput of the layouts that fit";
  return best->fits ? adopt(model, session, question.ranks, best->layout, best) : BD_OK;
}

/* If no layout fits, batches shrink. */
static bd_status compile_to_fit(bd_model *model, bd_session *session, const bd_question *question) {
  const int64_t wanted_tokens = model->batch_tokens;
  bd_candidate best = {0};
  for (;; model->batch_tokens /= 2) {
    BD_CHECK(choose_layout(model, session, *question, &best));
    if (best.fits) break;
    if (model->batch_tokens <= model->max_length || question->exact_tokens) return refuse_size(model, session, &best);
  }
  if (model->batch_tokens < wanted_tokens)
    bd_notice("batches of %" PRId64 " tokens do not fit in memory, so they have %" PRId64, wanted_tokens,
              model->batch_tokens);
  return BD_OK;
}

bd_status bd_model_choose(bd_model *model, bd_session *session, const bd_question *question) {
  const int ranks = question->ranks;
  const int64_t exact_tokens = question->exact_tokens;
  const int64_t batch_tokens = exact_tokens ? exact_tokens : session->options.max_batch_tokens;
  const int64_t most_tokens = model->per_token || model->embedding.sparse ? WIDE_RESULT_BATCH_TOKENS : GPU_BATCH_TOKENS;
  const int64_t cpu_tokens = bd_min(bd_max(session->threads * TOKENS_PER_THREAD, FEWEST_CPU_TOKENS), MOST_CPU_TOKENS);
  model->batch_tokens = batch_tokens                        ? batch_tokens
                        : session->backend->device->is_host ? bd_min(cpu_tokens, most_tokens)
                                                            : most_tokens;
  bd_broadcast(&session->world, 0, &model->batch_tokens, sizeof model->batch_tokens);

  const int tp = bd_max(session->options.tp, 1), pp = bd_max(session->options.pp, 1);
  if (!bd_model_can_split(model, ranks, tp, pp)) return refuse_layout(model, ranks, tp, pp);
  BD_CHECK(compile_to_fit(model, session, question));
  if (session->options.dimensions > bd_model_width(model))
    return bd_fail(BD_ERR_USAGE, "--dimensions %" PRId64 " is more than the model's %" PRId64,
                   session->options.dimensions, bd_model_width(model));
  return BD_OK;
}

bd_status bd_model_compile(bd_model *model, bd_session *session, int ranks, int64_t exact_tokens) {
  return bd_model_choose(model, session, &(bd_question){.ranks = ranks, .exact_tokens = exact_tokens});
}
