/* A model on a caller's context. */
#include "bert_dist/embedder.h"

#include <inttypes.h>
#include <stdlib.h>

#include "api/objects.h"
#include "base/random.h"
#include "model/arithmetic.h"
#include "model/embed.h"
#include "model/trial.h"

struct bd_embedder {
  bd_context *context;
  bd_session session; /* borrows a CPU's back end and, unless it puts them in another order, the context's ranks */
  bd_arena arena;
  bd_model model;
};

static bd_status check_options(const bd_embedder_options *o) {
  if (o->dtype && !bd_chose(o->dtype, "auto") && !bd_chose(o->dtype, "fp32") && !bd_chose(o->dtype, "fp16") &&
      !bd_chose(o->dtype, "bf16"))
    return bd_fail(BD_ERR_USAGE, "bd_embedder_open: the dtype is \"%s\", not auto, fp32, fp16 or bf16", o->dtype);
  if (bd_chose(o->pooling, "none"))
    return bd_fail(BD_ERR_USAGE, "bd_embedder_open: the pooling cannot be none, since a text has one vector");
  if ((unsigned)o->normalize > BD_NOT_NORMALIZED)
    return bd_fail(BD_ERR_USAGE, "bd_embedder_open: %d is no bd_normalization", o->normalize);
  if (o->dimensions < 0 || o->max_length < 0 || o->max_batch_tokens < 0)
    return bd_fail(BD_ERR_USAGE, "bd_embedder_open: dimensions, max_length and max_batch_tokens cannot be negative");
  for (size_t i = 0; i < BD_COUNT(o->reserved); i++)
    if (o->reserved[i]) return bd_fail(BD_ERR_USAGE, "bd_embedder_open: a reserved option is not 0");
  return BD_OK;
}

static bd_status take_options(bd_embedder *e, const char *model, const bd_embedder_options *o) {
  BD_CHECK(check_options(o));
  bd_model_options *kept = &e->session.options;
  kept->normalize = o->normalize == BD_NORMALIZED ? BD_YES : o->normalize == BD_NOT_NORMALIZED ? BD_NO : BD_UNSET;
  kept->dimensions = o->dimensions;
  kept->max_length = o->max_length;
  kept->max_batch_tokens = o->max_batch_tokens;
  const char *const given[] = {model, o->dtype, o->pooling, o->prompt, o->prompt_name};
  const char **const copies[] = {&kept->name, &kept->dtype, &kept->pooling, &kept->prompt, &kept->prompt_name};
  for (size_t i = 0; i < BD_COUNT(given); i++)
    if (given[i]) BD_CHECK(bd_arena_printf(&e->arena, copies[i], "%s", given[i]));
  return BD_OK;
}

static uint64_t hash_texts(uint64_t hash, const char *const *texts, int64_t count) {
  for (int64_t i = 0; i < count; i++) hash = bd_random_bits(hash, texts[i] ? bd_random_seed(texts[i]) + 1 : 0);
  return hash;
}

static uint64_t hash_options(const bd_embedder_options *o) {
  const uint64_t numbers =
      bd_random_bits(bd_random_bits(o->normalize, o->dimensions), bd_random_bits(o->max_length, o->max_batch_tokens));
  return hash_texts(numbers, (const char *const[]){o->dtype, o->pooling, o->prompt, o->prompt_name}, 4);
}

/* Its stream and the context's never run at once, so that NCCL sees one order of collectives. */
static bd_status wait_for_context(const bd_embedder *e) {
  return e->session.backend->gpu ? bd_context_agree(e->context, bd_context_wait(e->context)) : BD_OK;
}

/* Paths are chosen for one model, and the context's graphs keep their own. */
static bd_status open_own_gpu(bd_embedder *e) {
  BD_CHECK(wait_for_context(e));
  e->session.backend = NULL;
  e->session.qualifies = e->session.borrows_gpu = true;
  return bd_session_open_backend(&e->session);
}

static bd_status load(bd_embedder *e, const bd_embedder_options *o) {
  bd_session *session = &e->session;
  BD_CHECK(bd_require_same(&session->world, bd_random_seed(session->options.name), "bd_embedder_open: the model"));
  BD_CHECK(bd_require_same(&session->world, hash_options(o), "bd_embedder_open: an option"));
  BD_CHECK(bd_model_open(&e->model, session, BD_EMBED, true));
  if (session->backend->gpu) BD_CHECK(open_own_gpu(e));
  BD_CHECK(bd_resolve_numerics(session, &e->model));
  return bd_model_start(&e->model, session);
}

bd_status bd_embedder_open(bd_context *context, const char *model, const bd_embedder_options *options,
                           bd_embedder **out) {
  if (out) *out = NULL;
  BD_CHECK(BD_GIVEN(context));
  const bd_embedder_options *o = options ? options : &(bd_embedder_options){0};
  bd_embedder *e = malloc(sizeof *e);
  if (e) *e = (bd_embedder){context, .session = context->session};
  bd_status status = e ? BD_GIVEN(out) : bd_fail(BD_ERR_MEMORY, "out of memory");
  if (status == BD_OK) status = BD_GIVEN(model);
  BD_TRY(bd_context_agree(context, status == BD_OK ? take_options(e, model, o) : status));
  const int callers_threads = bd_swap_threads(context->session.threads);
  status = load(e, o);
  bd_swap_threads(callers_threads);
done:
  if (status == BD_OK) *out = e;
  if (status != BD_OK) bd_embedder_destroy(e);
  return status;
}

void bd_embedder_destroy(bd_embedder *embedder) {
  if (!embedder) return;
  bd_model_close(&embedder->model);
  bd_backend *backend = embedder->session.backend;
  if (backend && backend != embedder->context->session.backend) backend->close(backend);
  if (embedder->session.world.handle != embedder->context->session.world.handle)
    bd_group_free(&embedder->session.world);
  bd_arena_free(&embedder->arena);
  free(embedder);
}

int64_t bd_embedder_width(const bd_embedder *embedder) { return embedder ? bd_model_width(&embedder->model) : 0; }

static bd_status check_texts(const char *const *texts, int64_t count, const float *vectors) {
  if (count < 0) return bd_fail(BD_ERR_USAGE, "bd_embed: the count is %" PRId64, count);
  if (count && !(texts && vectors)) return bd_fail(BD_ERR_USAGE, "bd_embed: `%s` is NULL", texts ? "vectors" : "texts");
  for (int64_t i = 0; i < count; i++)
    if (!texts[i]) return bd_fail(BD_ERR_USAGE, "bd_embed: text %" PRId64 " is NULL", i);
  return BD_OK;
}

bd_status bd_embed(bd_embedder *embedder, const char *const *texts, int64_t count, float *vectors) {
  BD_CHECK(BD_GIVEN(embedder));
  const bd_session *session = &embedder->session;
  BD_CHECK(bd_context_agree(embedder->context, check_texts(texts, count, vectors)));
  if (session->world.size > 1)
    BD_CHECK(bd_require_same(&session->world, hash_texts(count, texts, count), "bd_embed: the list of texts"));
  BD_CHECK(wait_for_context(embedder));
  const int callers_threads = bd_swap_threads(session->threads);
  const bd_status status = bd_model_embed(&embedder->model, session, texts, count, vectors);
  bd_swap_threads(callers_threads);
  return status;
}
