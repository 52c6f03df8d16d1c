#include "model/paths/qualify.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cache.h"
#include "base/module.h"
#include "base/random.h"
#include "kernels/cuda/module.h"
#include "model/paths/child.h"

/* Of bd_path_verdict in the cache. */
enum { VERDICT_VERSION = 1 };

enum { FEWEST_TOKENS = 32, TOKENS_PER_MULTIPROCESSOR = 320, LONGEST_ROW = 1024, WIDEST_HEAD_WITH_TWO_BUFFERS = 64 };

/* Leaves out what cannot change this model's launches. */
static bd_path_set candidates_for(const bd_model *model, const bd_session *session) {
  const bd_path_override *override = &session->path_override;
  bd_path_set paths = session->backend->gpu->offered & ~override->forced & ~override->forbidden;
  const bool in_fp32 = session->numerics.operands == BD_F32;
  if (in_fp32) paths &= ~BD_HOPPER_PATHS;
  if (in_fp32 || model->architecture.config->head_size <= WIDEST_HEAD_WITH_TWO_BUFFERS)
    paths &= ~BD_ONLY(BD_PATH_DOUBLE_BUFFERS);
  return paths;
}

/* A job's batch, unless a smaller one already fills the card many times over. A small card is also a slow one. */
static int64_t tokens_for(const bd_model *model, const bd_gpu *gpu) {
  int64_t filling = FEWEST_TOKENS;
  while (filling < (int64_t)TOKENS_PER_MULTIPROCESSOR * gpu->multiprocessors) filling *= 2;
  return bd_max(bd_min(model->batch_tokens, filling), FEWEST_TOKENS);
}

static bd_path_question question_for(const bd_model *model, const bd_session *session) {
  bd_path_question question = {.workload = {.config = *model->architecture.config,
                                            .tp = model->layout.tp,
                                            .max_length = (int)bd_min(model->max_length, LONGEST_ROW),
                                            .batch_tokens = tokens_for(model, session->backend->gpu),
                                            .gpu = session->backend->gpu->index,
                                            .threads = session->threads},
                               .candidates = candidates_for(model, session),
                               .for_latency = bd_chose(session->options.goal, "latency")};
  snprintf(question.workload.numerics, sizeof question.workload.numerics, "%s", session->numerics.name);
  return question;
}

static uint64_t stamp_of(const char *module) {
  bd_path path;
  struct stat file;
  if (!bd_module_find(module, path) || stat(path, &file)) return 0;
  return bd_random_bits(file.st_size, file.st_mtime);
}

/* CUDA tells only which of its versions the driver supports. */
static uint64_t driver_release(void) {
  char line[256] = "";
  FILE *file = fopen("/proc/driver/nvidia/version", "re");
  const bool is_known = file && fgets(line, sizeof line, file);
  if (file) fclose(file);
  return is_known ? bd_random_seed(line) : 0;
}

static uint64_t key_of(const bd_path_question *question, const bd_gpu *gpu) {
  const bd_path_workload *w = &question->workload;
  const bd_config *c = &w->config;
  /* clang-format off */
  const uint64_t parts[] = {
      bd_random_seed(gpu->kind), driver_release(), stamp_of(bd_cuda_module_file()), stamp_of(BD_QUALIFIER),
      c->family, c->hidden, c->inner, c->embedding_size, c->heads, c->key_heads, c->head_size, c->activation, c->gated, c->local.reach,
      bd_random_seed(w->numerics), w->tp, w->max_length, w->batch_tokens, question->candidates, question->for_latency};
  /* clang-format on */
  uint64_t key = VERDICT_VERSION;
  for (size_t i = 0; i < BD_COUNT(parts); i++) key = bd_random_bits(key, parts[i]);
  return key;
}

/* The ranks with one key share the verdict of the first of them, their judge. */
typedef struct {
  bd_path_verdict verdict;
  char unkept[200]; /* why the cache does not have it */
} ruling;

static bool recall(uint64_t key, bd_path_verdict *out) {
  bd_path path;
  return bd_cache_path(path, "paths", &key, sizeof key) == BD_OK && bd_cache_read(path, out, sizeof *out);
}

static bd_status keep(uint64_t key, bool replaces, bd_path_verdict *verdict) {
  bd_path path;
  BD_CHECK(bd_cache_path(path, "paths", &key, sizeof key));
  if (replaces) BD_CHECK(bd_remove_file(path));
  return bd_cache_keep(path, verdict, sizeof *verdict);
}

/* A card that was taken or full says nothing about the next job, which may find it free. */
static bool will_last(const bd_path_verdict *verdict) {
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++)
    if (verdict->candidates[path].lacked_memory) return false;
  return verdict->plain.outcome == BD_RIGHT;
}

static void judge(const bd_path_question *question, uint64_t key, bool afresh, ruling *out) {
  bd_search_paths(question, &out->verdict);
  if (will_last(&out->verdict) && keep(key, afresh, &out->verdict) != BD_OK)
    snprintf(out->unkept, sizeof out->unkept, "%s", bd_error());
}

/* Collective. Fills in this rank's ruling if it is a judge. */
static bd_status reach_ruling(const bd_session *session, const bd_path_question *question, uint64_t key, bool is_judge,
                              bool afresh, ruling *out) {
  bd_gpu *gpu = session->backend->gpu;
  const bool is_missing = is_judge && (afresh || !recall(key, &out->verdict));
  if (!bd_sum(&session->world, is_missing)) return BD_OK;
  if (!afresh) bd_notice("trying the GPU's faster paths, once for each card and shape of model");
  /* An exclusive card takes one process, and under MPS a trap ends all that share the card. */
  BD_CHECK(bd_agree(&session->world, session->borrows_gpu ? BD_OK : gpu->vacate(session->backend)));
  if (is_missing) judge(question, key, afresh, out);
  bd_barrier(&session->world); /* which sleeps, and so leaves the cores to the child */
  return BD_OK;
}

static void announce(const ruling *r) {
  const bd_path_verdict *verdict = &r->verdict;
  if (verdict->plain.outcome == BD_FAILED)
    bd_notice("the GPU stays on its plain path, since the others cannot be tried: %s", verdict->plain.cause);
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++) {
    const bd_path_report *report = &verdict->candidates[path];
    if (bd_is_fault(report))
      bd_notice("the path %s %s on this GPU (%s), so it is not used", bd_gpu_path_name(path), bd_fault_in_words(report),
                report->cause);
  }
  if (*r->unkept) bd_notice("the next job will try them again, and may choose others: %s", r->unkept);
}

/* Collective. */
static bd_status find_verdict(bd_model *model, const bd_session *session, bool afresh, bd_path_verdict *out) {
  const bd_group *world = &session->world;
  const bd_path_question question = question_for(model, session);
  const uint64_t key = key_of(&question, session->backend->gpu);
  bd_program_free(&model->program);
  bd_arena arena = {0};
  uint64_t *keys;
  ruling *rulings = NULL, own = {0};
  bd_status status = BD_NEW(&arena, keys, world->size);
  if (status == BD_OK) status = BD_NEW(&arena, rulings, world->size);
  BD_TRY(bd_agree(world, status));
  bd_gather_all(world, &key, keys, sizeof key);
  int own_judge = 0;
  while (keys[own_judge] != key) own_judge++;
  BD_TRY(reach_ruling(session, &question, key, own_judge == world->rank, afresh, &own));
  bd_gather_all(world, &own, rulings, sizeof own);
  for (int rank = 0; rank < world->size && !afresh; rank++) announce(&rulings[rank]);
  *out = rulings[own_judge].verdict;
done:
  bd_arena_free(&arena);
  return status;
}

bd_status bd_model_qualify_afresh(bd_model *model, const bd_session *session, bd_path_verdict *out) {
  return find_verdict(model, session, true, out);
}

void bd_rule_out(const bd_gpu *gpu, bd_gpu_path path, bd_path_outcome outcome, const char *cause) {
  bd_path_verdict verdict;
  if (!recall(gpu->choice.key, &verdict)) return;
  verdict.choice.paths &= ~BD_ONLY(path);
  verdict.candidates[path] = (bd_path_report){.outcome = outcome};
  snprintf(verdict.candidates[path].cause, sizeof verdict.candidates[path].cause, "%s", cause);
  keep(gpu->choice.key, true, &verdict);
}

bd_path_set bd_common_paths(const bd_group *world, bd_path_set own) {
  bd_path_set common = 0;
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++)
    if (!bd_sum(world, !(own & BD_ONLY(path)))) common |= BD_ONLY(path);
  return common;
}

bd_status bd_session_use_paths(const bd_session *session, bd_path_choice choice) {
  choice.paths |= session->path_override.forced;
  choice.forced |= session->path_override.forced;
  return bd_agree(&session->world, session->backend->gpu->use_paths(session->backend, &choice));
}

static bd_status require_sound(const bd_path_report *plain, const bd_backend *backend) {
  if (plain->outcome != BD_WRONG && plain->outcome != BD_HUNG) return BD_OK;
  return bd_fail(BD_ERR_DEVICE,
                 "the plain path %s on %s (%s): bert_dist doctor finds the kernel, and --device cpu works",
                 bd_fault_in_words(plain), backend->description, plain->cause);
}

bd_status bd_model_qualify(bd_model *model, const bd_session *session) {
  const bd_group *world = &session->world;
  if (!session->backend->gpu || !session->qualifies) return BD_OK;
  bd_gpu *gpu = session->backend->gpu;
  const bd_path_question question = question_for(model, session);
  const uint64_t key = key_of(&question, gpu);
  if (!bd_sum(world, question.candidates && gpu->choice.key != key)) return BD_OK;
  bd_path_verdict verdict;
  BD_CHECK(find_verdict(model, session, false, &verdict));
  BD_CHECK(bd_agree(world, require_sound(&verdict.plain, session->backend)));
  verdict.choice.paths = bd_common_paths(world, verdict.choice.paths);
  verdict.choice.key = key;
  BD_CHECK(bd_session_use_paths(session, verdict.choice));
  return bd_model_recompile(model, session);
}
