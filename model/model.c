/* From a name to a checkpoint that has the task's head. */
#include "model/model.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/hub.h"
#include "dist/watchdog.h"
#include "layers/families/families.h"

static bd_model_request request_for(const bd_model_options *options, bd_task task, bool with_weights) {
  bd_model_request request = {options->name, bd_families, .with_weights = with_weights};
  /* The owners that CrossEncoder and SparseEncoder assume. */
  if (task == BD_RERANK) request.owner = "cross-encoder";
  if (options->sparse) request.owner = "sparse-encoder";
  request.needs_pooling = with_weights && task == BD_EMBED && !options->pooling && !options->sparse;
  request.needs_scoring = with_weights && task == BD_RERANK && !options->activation;
  return request;
}

/* Rank 0 goes first and pins the revision, so that the others get the same files, usually from its cache. */
static bd_status open_checkpoint(bd_model *model, const bd_session *session, bool with_weights) {
  const bd_group *world = &session->world;
  bd_model_request request = request_for(&session->options, model->task, with_weights);
  bd_resolved_model resolved = {0};
  BD_CHECK(bd_agree(world, world->rank ? BD_OK : bd_hub_resolve(&model->arena, &request, &resolved)));
  char pinned[4096] = "";
  if (resolved.pinned) snprintf(pinned, sizeof pinned, "%s", resolved.pinned);
  bd_broadcast(world, 0, pinned, sizeof pinned);
  bd_status status = bd_arena_printf(&model->arena, &request.name, "%s", pinned);
  if (status == BD_OK && world->rank) status = bd_hub_resolve(&model->arena, &request, &resolved);
  if (status != BD_OK) return bd_agree(world, status);
  bd_watchdog_at_files(true);
  status = bd_checkpoint_open(resolved.source, bd_families, with_weights, &model->checkpoint);
  bd_watchdog_at_files(false);
  if (status != BD_OK) status = bd_hub_reopen(&model->arena, &request, &resolved, status, &model->checkpoint);
  return bd_agree(world, status);
}

static bool has_weight(const bd_model *model, const char *layer) {
  char name[256];
  return layer && snprintf(name, sizeof name, "%s.weight", layer) > 0 && bd_checkpoint_has(model->checkpoint, name);
}

static bool has_head(const bd_model *model, const bd_head *head) {
  return has_weight(model, head->out) && (!head->dense || has_weight(model, head->dense));
}

/* Some heads have the same tensors, and only the saved architecture tells them apart. */
static bool can_do(const bd_model *model, bd_task task) {
  const bd_architecture *a = &model->architecture;
  const bd_config *c = a->config;
  const bool classifies = has_head(model, &a->classifier) && c->classifies_sequences;
  switch (task) {
    case BD_FILL_MASK: /* ModernBERT's other heads begin with the same layer */
      return has_weight(model, a->masked_lm.dense) && !(a->tagger.dense && has_head(model, &a->tagger));
    case BD_CLASSIFY: return classifies;
    case BD_RERANK: return classifies && c->labels == 1;
    case BD_TAG: return has_head(model, &a->tagger) && c->classifies_tokens;
    case BD_ANSWER:
      return has_head(model, &a->span_finder) &&
             (strcmp(a->span_finder.out, a->tagger.out) != 0 || !(c->classifies_sequences || c->classifies_tokens));
    default: return true;
  }
}

static bd_status require_head(const bd_model *model, const char *name, bool with_weights) {
  static const char *const heads[BD_TASKS] = {[BD_FILL_MASK] = "masked-LM",
                                              [BD_CLASSIFY] = "sequence classification",
                                              [BD_RERANK] = "one-label classification",
                                              [BD_TAG] = "token classification",
                                              [BD_ANSWER] = "question answering"};
  const bd_task needed = model->embedding.sparse ? BD_FILL_MASK : model->task;
  const bool family_has_heads = model->architecture.masked_lm.out;
  if (with_weights ? can_do(model, needed) : family_has_heads || !heads[needed]) return BD_OK;
  bd_set_error("%s has no %s head; it can do", name, heads[needed]);
  for (bd_task task = 0; task < BD_TASKS; task++)
    if (can_do(model, task)) bd_set_error("%s%s %s", bd_error(), task ? "," : "", bd_task_name(task));
  const bd_config *c = model->architecture.config;
  const bool could_be_named = needed != BD_FILL_MASK && needed != BD_ANSWER && !can_do(model, BD_ANSWER) &&
                              !c->classifies_sequences && !c->classifies_tokens;
  if (could_be_named && with_weights && has_weight(model, model->architecture.classifier.out))
    bd_set_error(
        "%s. It does have a classifier, but \"architectures\" in config.json has to say which kind, by ending in "
        "ForSequenceClassification or ForTokenClassification",
        bd_error());
  return BD_ERR_MODEL;
}

static bd_status prepare_head(bd_model *model, const char *name, bool with_weights) {
  BD_CHECK(require_head(model, name, with_weights));
  const char *label_fault = model->checkpoint->config.label_fault;
  if (label_fault && (model->task == BD_CLASSIFY || model->task == BD_TAG))
    return bd_fail(BD_ERR_MODEL, "%s", label_fault);
  const bool decodes = model->task == BD_FILL_MASK || model->embedding.sparse;
  return decodes ? bd_checkpoint_settle_tying(model->checkpoint) : BD_OK;
}

bd_status bd_model_open(bd_model *model, const bd_session *session, bd_task task, bool with_weights) {
  const bd_model_options *options = &session->options;
  *model = (bd_model){.task = task, .mesh = bd_mesh_of(session->world.size, session->world.rank, 1, 1)};
  BD_CHECK(open_checkpoint(model, session, with_weights));
  model->architecture = bd_architecture_of(&model->checkpoint->config);
  char words[256];
  snprintf(words, sizeof words, "%s.weight", model->architecture.words);
  model->stores_words_in_bf16 = bd_checkpoint_stores_as(model->checkpoint, words, BD_BF16);
  model->embedding.sparse = task == BD_EMBED && (options->sparse || model->checkpoint->embedding.sparse);
  const bd_status status = prepare_head(model, options->name, with_weights);
  return bd_agree(&session->world, status == BD_OK ? bd_model_configure(model, options) : status);
}

int32_t bd_model_mask_id(const bd_model *model) {
  return model->task == BD_FILL_MASK ? bd_tokenizer_mask_id(model->checkpoint->tokenizer) : -1;
}

void bd_model_close(bd_model *model) {
  bd_model_unload(model);
  bd_checkpoint_close(model->checkpoint);
  bd_arena_free(&model->arena);
  *model = (bd_model){0};
}
