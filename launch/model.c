/* From a name and options to a checkpoint and its settings. */
#include "launch/model.h"

#include <inttypes.h>
#include <string.h>

#include "checkpoint/hub.h"
#define BD_BERT_LM_HEAD_TENSOR "cls.predictions.transform.dense.weight"

enum { DEFAULT_TOP_K = 5 };

/* Rank 0 goes first and pins the revision, so that the others get the same files, usually from its cache. */
static bd_status open_checkpoint(bd_model *model, const bd_session *session, bool with_weights) {
  const bd_group *world = &session->world;
  bd_resolved_model resolved = {0};
  BD_CHECK(bd_agree(
      world, world->rank ? BD_OK : bd_hub_resolve(&model->arena, session->options.model, with_weights, &resolved)));
  char pinned[4096] = "";
  if (resolved.pinned) snprintf(pinned, sizeof pinned, "%s", resolved.pinned);
  bd_broadcast(world, 0, pinned, sizeof pinned);
  const char *name;
  bd_status status = bd_arena_printf(&model->arena, &name, "%s", pinned);
  if (status == BD_OK && world->rank) status = bd_hub_resolve(&model->arena, name, with_weights, &resolved);
  if (status == BD_OK) status = bd_checkpoint_open(resolved.source, with_weights, &model->checkpoint);
  return bd_agree(world, status);
}

static bd_status choose_length(bd_model *model, const bd_options *options) {
  const bd_checkpoint *checkpoint = model->checkpoint;
  const char *option = options->window ? "--window" : "--max-length";
  const int64_t wanted = options->window ? options->window : options->max_length;
  const int special = bd_tokenizer_special_count(checkpoint->tokenizer);
  if (options->window && options->max_length) return bd_fail(BD_ERR_USAGE, "give --window or --max-length, not both");
  if (options->stride && !options->window) return bd_fail(BD_ERR_USAGE, "--stride needs --window");
  if (options->stride > options->window) return bd_fail(BD_ERR_USAGE, "a --stride above --window would leave text out");
  model->max_length = wanted ? wanted : checkpoint->max_length;
  if (wanted > checkpoint->config.positions && model->task != BD_TOKENIZE)
    return bd_fail(BD_ERR_USAGE, "%s %" PRId64 " is more than the model's %d positions", option, wanted,
                   checkpoint->config.positions);
  if (model->max_length <= special)
    return bd_fail(BD_ERR_USAGE, "%s %d leaves no room beside the %d special tokens", option, model->max_length,
                   special);
  return BD_OK;
}

static bd_status find_prompt(const bd_embedding_config *e, const bd_options *options, const char **prompt) {
  if (options->prompt && options->prompt_name) return bd_fail(BD_ERR_USAGE, "give --prompt or --prompt-name, not both");
  *prompt = options->prompt ? options->prompt : e->default_prompt;
  if (!options->prompt_name) return BD_OK;
  bd_set_error("the model has no prompt named \"%s\"; it has%s", options->prompt_name, e->prompt_count ? "" : " none");
  for (int i = 0; i < e->prompt_count; i++) {
    *prompt = e->prompts[i].text;
    if (strcmp(e->prompts[i].name, options->prompt_name) == 0) return BD_OK;
    bd_set_error("%s%s %s", bd_error(), i ? "," : "", e->prompts[i].name);
  }
  return BD_ERR_USAGE;
}

static bd_status choose_frame(bd_model *model, const bd_options *options) {
  const char *prompt;
  BD_CHECK(find_prompt(&model->embedding, options, &prompt));
  model->prompt = prompt ? (bd_text){prompt, strlen(prompt)} : (bd_text){"", 0};
  const bd_tokenizer *tokenizer = model->checkpoint->tokenizer;
  int32_t *ids;
  int count = 0;
  bool truncated;
  BD_CHECK(BD_NEW(&model->arena, ids, model->max_length));
  bd_buffer scratch = {0};
  const bd_status status = bd_tokenize(tokenizer, model->prompt, &scratch, ids, model->max_length, &count, &truncated);
  bd_buffer_free(&scratch);
  if (status != BD_OK) return bd_fail(BD_ERR_USAGE, "the prompt: %s", bd_error());
  if (count == model->max_length) return bd_fail(BD_ERR_USAGE, "the prompt fills all %d tokens of a row", count);
  model->prompt_tokens = model->prompt.size ? count - 1 : 0;
  model->frame.ids = ids;
  model->frame.after = bd_tokenizer_special_count(tokenizer) - bd_tokenizer_leading_count(tokenizer);
  model->frame.before = count - model->frame.after;
  const int room = model->max_length - count;
  if (options->window) model->stride = options->stride ? bd_min(options->stride, room) : bd_max(room * 3 / 4, 1);
  return BD_OK;
}

static bd_status choose_normalisation(bd_model *model, bd_answer normalize) {
  bd_embedding_config *e = &model->embedding;
  if (normalize == BD_UNSET) return BD_OK;
  while (e->module_count && e->modules[e->module_count - 1].kind == BD_MODULE_NORMALIZE) e->module_count--;
  model->normalize_after_cut = normalize == BD_YES && e->dimensions;
  if (normalize == BD_NO || model->normalize_after_cut) return BD_OK;
  bd_module *modules;
  BD_CHECK(BD_NEW(&model->arena, modules, e->module_count + 1));
  for (int i = 0; i < e->module_count; i++) modules[i] = e->modules[i];
  modules[e->module_count++].kind = BD_MODULE_NORMALIZE;
  e->modules = modules;
  return BD_OK;
}

static bd_status choose_embedding(bd_model *model, const bd_options *options) {
  bd_embedding_config *e = &model->embedding;
  *e = model->checkpoint->embedding;
  if (options->pooling) {
    e->pooling_count = 1;
    if (!bd_pooling_by_name(options->pooling, &e->pooling[0]))
      return bd_fail(BD_ERR_USAGE, "unknown --pooling \"%s\": see bert_dist embed --help", options->pooling);
  }
  if (options->dimensions) e->dimensions = options->dimensions;
  BD_CHECK(choose_normalisation(model, options->normalize));
  return choose_frame(model, options);
}

static bd_status choose_ranking(bd_model *model, const bd_options *options, bool with_weights) {
  const bd_checkpoint *checkpoint = model->checkpoint;
  const int most = bd_min(BD_MAX_TOP_K, checkpoint->config.vocabulary);
  model->top_k = options->top_k ? options->top_k : bd_min(DEFAULT_TOP_K, most);
  if (model->top_k > most) return bd_fail(BD_ERR_USAGE, "--top-k takes at most %d", most);
  if (with_weights && !bd_checkpoint_has(checkpoint, BD_BERT_LM_HEAD_TENSOR))
    return bd_fail(BD_ERR_MODEL, "%s has no masked-LM head (no tensor %s); it can embed and tokenize", options->model,
                   BD_BERT_LM_HEAD_TENSOR);
  if (bd_tokenizer_mask_id(checkpoint->tokenizer) < 0)
    return bd_fail(BD_ERR_MODEL, "the tokenizer of %s has no mask token", options->model);
  return BD_OK;
}

bd_status bd_model_open(bd_model *model, const bd_session *session, bd_command task, bool with_weights) {
  const bd_options *options = &session->options;
  *model = (bd_model){.task = task, .mesh = bd_mesh_of(session->world.size, session->world.rank, 1)};
  BD_CHECK(open_checkpoint(model, session, with_weights));
  bd_status status = choose_length(model, options);
  if (status == BD_OK && task == BD_EMBED) status = choose_embedding(model, options);
  if (status == BD_OK && task == BD_FILL_MASK) status = choose_ranking(model, options, with_weights);
  return bd_agree(&session->world, status);
}

int32_t bd_model_mask_id(const bd_model *model) {
  return model->task == BD_FILL_MASK ? bd_tokenizer_mask_id(model->checkpoint->tokenizer) : -1;
}

void bd_model_close(bd_model *model) {
  if (model->collectives) model->collectives->close(model->collectives);
  bd_program_free(&model->program);
  bd_group_free(&model->replica);
  bd_graph_free(&model->graph);
  bd_checkpoint_close(model->checkpoint);
  bd_arena_free(&model->arena);
  *model = (bd_model){0};
}
