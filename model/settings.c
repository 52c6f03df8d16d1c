/* A checkpoint's settings, overridden by the options. */
#include <inttypes.h>
#include <string.h>

#include "model/model.h"

enum { DEFAULT_TOP_K = 5, ANSWER_WINDOW_TOKENS = 384 };

bd_status bd_model_check_frame(const bd_model *model, bool pair) {
  const bd_frame *frame = bd_tokenizer_frame(model->checkpoint->tokenizer, pair);
  const int types = model->checkpoint->config.token_types;
  if (model->architecture.types && bd_max(frame->first_type, pair ? frame->second_type : 0) >= types)
    return bd_fail(BD_ERR_MODEL, "the tokenizer gives a token type that the model's table of %d lacks", types);
  if (model->max_length > bd_special_count(frame) + pair) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "a length of %d leaves no room beside the %d special tokens", model->max_length,
                 bd_special_count(frame));
}

static bd_status choose_length(bd_model *model, const bd_model_options *options) {
  const bd_checkpoint *checkpoint = model->checkpoint;
  const char *option = options->window ? "--window" : "--max-length";
  const int64_t wanted = options->window ? options->window : options->max_length;
  const int longest = bd_longest_row(&checkpoint->config);
  if (options->window && options->max_length) return bd_fail(BD_ERR_USAGE, "give --window or --max-length, not both");
  if (options->stride && !options->window && model->task != BD_ANSWER)
    return bd_fail(BD_ERR_USAGE, "--stride needs --window");
  const int usual =
      model->task == BD_ANSWER ? bd_min(checkpoint->max_length, ANSWER_WINDOW_TOKENS) : checkpoint->max_length;
  model->max_length = wanted ? wanted : usual;
  model->stride = options->stride;
  if (model->stride > model->max_length) return bd_fail(BD_ERR_USAGE, "a --stride above --window would leave text out");
  if (wanted > longest && model->task != BD_TOKENIZE)
    return bd_fail(BD_ERR_USAGE, "%s %" PRId64 " is more than the model's %d positions", option, wanted, longest);
  return bd_model_check_frame(model, options->reads_pairs);
}

static bd_status find_prompt(const bd_model *model, const bd_model_options *options, const char **prompt) {
  const bd_embedding_config *e = &model->checkpoint->embedding;
  const char *name = options->prompt_name;
  if (options->prompt && name) return bd_fail(BD_ERR_USAGE, "give --prompt or --prompt-name, not both");
  *prompt = options->prompt ? options->prompt : e->default_prompt;
  if (!name) return BD_OK;
  bd_set_error("the model has no prompt named \"%s\"; it has%s", name, e->prompt_count ? "" : " none");
  for (int i = 0; i < e->prompt_count; i++) {
    *prompt = e->prompts[i].text;
    if (strcmp(e->prompts[i].name, name) == 0) return BD_OK;
    bd_set_error("%s%s %s", bd_error(), i ? "," : "", e->prompts[i].name);
  }
  if (model->task != BD_EMBED || !bd_is_standard_prompt(name)) return BD_ERR_USAGE;
  bd_notice("%s. As in sentence-transformers, no prompt is used", bd_error());
  *prompt = NULL;
  return BD_OK;
}

static bd_status choose_prompt(bd_model *model, const bd_model_options *options) {
  const char *prompt;
  BD_CHECK(find_prompt(model, options, &prompt));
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
  model->prompt_tokens = model->prompt.size ? count - (bd_tokenizer_frame(tokenizer, false)->after.count > 0) : 0;
  const int room = model->max_length - count;
  if (options->window) model->stride = options->stride ? bd_min(options->stride, room) : bd_max(room * 3 / 4, 1);
  return BD_OK;
}

static bd_status choose_normalisation(bd_model *model, bd_answer normalize) {
  bd_embedding_config *e = &model->embedding;
  if (normalize == BD_UNSET) return BD_OK;
  while (e->module_count && e->modules[e->module_count - 1].kind == BD_MODULE_NORMALIZE) e->module_count--;
  model->normalize_after_cut = normalize == BD_YES && (e->dimensions || model->per_token);
  if (normalize == BD_NO || model->normalize_after_cut) return BD_OK;
  bd_module *modules;
  BD_CHECK(BD_NEW(&model->arena, modules, e->module_count + 1));
  for (int i = 0; i < e->module_count; i++) modules[i] = e->modules[i];
  modules[e->module_count++].kind = BD_MODULE_NORMALIZE;
  e->modules = modules;
  return BD_OK;
}

static bd_status check_guess(const bd_model *model, const bd_model_options *options) {
  const bd_embedding_config *e = &model->checkpoint->embedding;
  if (bd_checkpoint_has(model->checkpoint, "linear.weight"))
    return bd_fail(BD_ERR_MODEL, "%s has a projection, linear.weight, as ColBERT models do, which is not supported",
                   options->name);
  if (e->has_chat_template && !options->prompt)
    return bd_fail(BD_ERR_MODEL,
                   "%s has a chat_template and no Pooling module, so sentence-transformers would put each text in that "
                   "template, which is not supported. To embed the bare text, give --prompt ''",
                   options->name);
  if (!options->pooling && !model->embedding.sparse)
    bd_notice("no modules.json says how %s embeds, so its pooling is taken to be %s; --pooling chooses", options->name,
              bd_pooling_name(e->pooling[0]));
  return BD_OK;
}

/* sentence-transformers knows these by name, whatever their folders say. */
static bool is_instructor(const char *name) {
  return bd_chose(name, "hkunlp/instructor-base") || bd_chose(name, "hkunlp/instructor-large") ||
         bd_chose(name, "hkunlp/instructor-xl");
}

static bd_status choose_embedding(bd_model *model, const bd_model_options *options) {
  bd_embedding_config *e = &model->embedding;
  const bool sparse = e->sparse;
  *e = model->checkpoint->embedding;
  e->sparse = sparse;
  if (is_instructor(options->name)) e->pool_prompt = false;
  if (sparse && (options->pooling || options->normalize || options->dimensions))
    return bd_fail(BD_ERR_USAGE, "term weights take no --pooling, --normalize or --dimensions");
  model->per_token = bd_chose(options->pooling, "none");
  if (sparse || model->per_token) e->pooling_count = e->module_count = e->dimensions = 0;
  if (options->pooling && !model->per_token) {
    e->pooling_count = 1;
    if (!bd_pooling_by_name(options->pooling, &e->pooling[0]))
      return bd_fail(BD_ERR_USAGE, "unknown --pooling \"%s\": see bert_dist embed --help", options->pooling);
  }
  if (options->dimensions) e->dimensions = options->dimensions;
  BD_CHECK(choose_normalisation(model, options->normalize));
  BD_CHECK(choose_prompt(model, options));
  return e->is_guessed ? check_guess(model, options) : BD_OK;
}

static bd_status choose_ranking(bd_model *model, const bd_model_options *options) {
  const bd_checkpoint *checkpoint = model->checkpoint;
  const int most = bd_min(BD_MAX_TOP_K, checkpoint->config.vocabulary);
  model->top_k = options->top_k ? options->top_k : bd_min(DEFAULT_TOP_K, most);
  if (model->top_k > most) return bd_fail(BD_ERR_USAGE, "--top-k takes at most %d", most);
  if (bd_tokenizer_mask_id(checkpoint->tokenizer) >= 0) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "the tokenizer of %s has no mask token", options->name);
}

static bd_status choose_scoring(bd_model *model, const char *activation) {
  const bd_config *c = &model->checkpoint->config;
  model->scoring = model->task == BD_RERANK ? c->rerank_scoring : c->scoring;
  if (bd_chose(activation, "softmax")) model->scoring = BD_SOFTMAX;
  if (bd_chose(activation, "sigmoid")) model->scoring = BD_SIGMOID;
  if (bd_chose(activation, "none")) model->scoring = BD_RAW;
  for (int i = 0; i < c->labels; i++)
    for (int j = 0; j < i; j++)
      if (strcmp(c->label_names[i], c->label_names[j]) == 0)
        return bd_fail(BD_ERR_MODEL,
                       "labels %d and %d of id2label are both \"%s\", so their scores cannot be told apart", j, i,
                       c->label_names[i]);
  if (model->scoring != BD_SOFTMAX || c->labels != 1) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "a softmax over the model's one label would always give 1");
}

bd_status bd_model_configure(bd_model *model, const bd_model_options *options) {
  BD_CHECK(choose_length(model, options));
  switch (model->task) {
    case BD_EMBED: return choose_embedding(model, options);
    case BD_FILL_MASK: return choose_ranking(model, options);
    case BD_CLASSIFY: return choose_scoring(model, options->activation);
    case BD_RERANK: BD_CHECK(choose_prompt(model, options)); return choose_scoring(model, options->activation);
    default: return BD_OK;
  }
}
