#include "checkpoint/sentence_model.h"

#include <string.h>

#include "base/file.h"
#include "checkpoint/classifier.h"
#include "checkpoint/names.h"

typedef enum { TRANSFORMER, MLM_TRANSFORMER, POOLING, SPLADE_POOLING, DENSE, NORMALIZE } module_kind;

/* What each class of sentence-transformers asks of its Transformer, and which modules come after that. */
typedef struct {
  const char *task, *method_output, *module_output;
  int leading_modules;
  module_kind second;
  const char *order;
} model_form;

enum { SENTENCE_TRANSFORMER, SPARSE_ENCODER, CROSS_ENCODER };
static const model_form forms[] = {
    [SENTENCE_TRANSFORMER] = {"feature-extraction", "last_hidden_state", "token_embeddings", 2, POOLING,
                              "a Transformer, a Pooling, and then any Dense and Normalize modules"},
    [SPARSE_ENCODER] = {"fill-mask", "logits", "token_embeddings", 2, SPLADE_POOLING,
                        "a Transformer and a SpladePooling, for a SparseEncoder"},
    [CROSS_ENCODER] = {"sequence-classification", "logits", "scores", 1, TRANSFORMER,
                       "one Transformer, for a CrossEncoder"},
};

/* In the order of bd_pooling. */
static const bd_choice pooling_names[] = {
    {"cls", BD_POOL_CLS},
    {"max", BD_POOL_MAX},
    {"mean", BD_POOL_MEAN},
    {"mean_sqrt_len_tokens", BD_POOL_MEAN_SQRT_LEN},
    {"weightedmean", BD_POOL_WEIGHTED_MEAN},
    {"lasttoken", BD_POOL_LAST_TOKEN},
    {0},
};

bool bd_pooling_by_name(const char *name, bd_pooling *out) {
  for (const bd_choice *choice = pooling_names; choice->name; choice++) {
    if (strcmp(choice->name, name) != 0) continue;
    *out = choice->value;
    return true;
  }
  return false;
}

const char *bd_pooling_name(bd_pooling pooling) { return pooling_names[pooling].name; }

bool bd_is_standard_prompt(const char *name) { return strcmp(name, "query") == 0 || strcmp(name, "document") == 0; }

static bd_status read_prompts(bd_arena *arena, bd_settings *s, bd_embedding_config *out) {
  const bd_json *listed = bd_settings_get(s, "prompts", BD_JSON_OBJECT);
  bd_prompt *prompts;
  BD_CHECK(BD_NEW(arena, prompts, listed ? listed->count : 0));
  out->prompts = prompts;
  const char *default_name = bd_settings_string(s, "default_prompt_name", NULL), *default_text = NULL;
  BD_JSON_EACH (prompt, listed) {
    const char *text = prompt->type == BD_JSON_NULL ? "" : bd_settings_as_string(s, "each of prompts", prompt);
    prompts[out->prompt_count++] = (bd_prompt){prompt->key.data, text};
    if (default_name && strcmp(default_name, prompt->key.data) == 0) default_text = text;
  }
  if (default_name && !default_text && !bd_is_standard_prompt(default_name))
    bd_settings_fail(s, "default_prompt_name \"%s\" is not in prompts", default_name);
  /* An empty prompt is none at all: pooling skips no token for it. */
  out->default_prompt = default_text && *default_text ? default_text : NULL;
  return s->status;
}

static bd_status read_whole_model(const bd_folder *folder, const model_form **form, bd_sentence_model *out) {
  static const bd_choice names[] = {{"SentenceTransformer", SENTENCE_TRANSFORMER},
                                    {"SparseEncoder", SPARSE_ENCODER},
                                    {"CrossEncoder", CROSS_ENCODER},
                                    {0}};
  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, "", "config_sentence_transformers.json", false, &s));
  const int chosen = bd_settings_choose(&s, "model_type", bd_settings_string(&s, "model_type", names->name), names);
  *form = &forms[chosen];
  if (chosen == SENTENCE_TRANSFORMER) out->embedding.dimensions = bd_settings_limit(&s, "truncate_dim");
  if (chosen == SPARSE_ENCODER) out->embedding.most_terms = bd_settings_limit(&s, "max_active_dims");
  if (chosen == CROSS_ENCODER)
    out->states_rerank_scoring = bd_read_rerank_scoring(&s, "activation_fn", &out->rerank_scoring);
  bd_settings_refuse_others(&s, (const char *[]){"model_type", "prompts", "default_prompt_name", "truncate_dim",
                                                 "max_active_dims", "activation_fn", "similarity_fn_name",
                                                 "keep_in_fp32_modules", "requirements", "__version__", NULL});
  return read_prompts(folder->arena, &s, &out->embedding);
}

static void expect_output(bd_settings *s, const model_form *form) {
  bd_settings_expect(s, "transformer_task", form->task);
  bd_settings_expect(s, "module_output_name", form->module_output);
  bd_settings modalities = bd_settings_enter(s, "modality_config"), text = bd_settings_enter(&modalities, "text");
  bd_settings_expect(&text, "method", "forward");
  bd_settings_expect(&text, "method_output_name", form->method_output);
  bd_settings_leave(&modalities, &text);
  bd_settings_refuse_others(&modalities, (const char *[]){"text", NULL});
  bd_settings_leave(s, &modalities);
}

/* Arguments that sentence-transformers passes on to transformers. Most of them could change the model. */
static void read_arguments(bd_settings *s, const char *key, int *max_length) {
  bd_settings arguments = bd_settings_enter(s, key);
  const int limit = bd_settings_limit(&arguments, "model_max_length");
  if (limit) *max_length = limit;
  bd_settings_refuse_others(&arguments, (const char *[]){"model_max_length", "trust_remote_code", "dtype",
                                                         "torch_dtype", "attn_implementation", NULL});
  bd_settings_leave(s, &arguments);
}

static bd_status read_transformer(const bd_folder *folder, const char *part, const model_form *form,
                                  bd_sentence_model *out) {
  /* Early versions named the file after the architecture. */
  static const char *const architectures[] = {"bert",   "roberta",     "distilbert", "camembert",
                                              "albert", "xlm-roberta", "xlnet"};
  bd_settings s = {0};
  for (size_t i = 0; i < BD_COUNT(architectures) && !bd_json_first(s.root); i++) {
    bd_path file;
    BD_CHECK(bd_path_printf(file, "sentence_%s_config.json", architectures[i]));
    BD_CHECK(bd_folder_settings(folder, part, file, false, &s));
  }
  out->encoder_part = part;
  out->max_length = bd_settings_limit(&s, "max_seq_length");
  out->lower_case = bd_settings_flag(&s, "do_lower_case", false);
  expect_output(&s, form);

  static const char *const known[] = {"model_args",       "model_kwargs",
                                      "tokenizer_args",   "processor_kwargs",
                                      "config_args",      "config_kwargs",
                                      "max_seq_length",   "do_lower_case",
                                      "transformer_task", "module_output_name",
                                      "modality_config",  "unpad_inputs",
                                      "backend",          NULL};
  enum { ARGUMENT_KEYS = 6 }; /* at the start of `known` */
  for (int i = 0; i < ARGUMENT_KEYS; i++) read_arguments(&s, known[i], &out->max_length);
  bd_settings_refuse_others(&s, known);
  return s.status;
}

static void add_pooling(bd_settings *s, const bd_json *mode, bd_embedding_config *out) {
  const bd_pooling pooling =
      bd_settings_choose(s, "pooling_mode", bd_settings_as_string(s, "pooling_mode", mode), pooling_names);
  if (out->pooling_count == BD_POOLING_MODES)
    bd_settings_fail(s, "a pooling_mode of more than %d modes is not supported", BD_POOLING_MODES);
  else
    out->pooling[out->pooling_count++] = pooling;
}

static bd_status read_pooling(const bd_folder *folder, const char *part, bd_embedding_config *out) {
  /* The older spelling's flags come first, in the order of bd_pooling. */
  static const char *const known[] = {"pooling_mode_cls_token",
                                      "pooling_mode_max_tokens",
                                      "pooling_mode_mean_tokens",
                                      "pooling_mode_mean_sqrt_len_tokens",
                                      "pooling_mode_weightedmean_tokens",
                                      "pooling_mode_lasttoken",
                                      "pooling_mode",
                                      "include_prompt",
                                      "embedding_dimension",
                                      "word_embedding_dimension",
                                      NULL};
  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, part, "config.json", true, &s));
  bd_settings_refuse_others(&s, known);
  out->pool_prompt = bd_settings_flag(&s, "include_prompt", true);
  const bd_json *modes = bd_json_member(s.root, "pooling_mode");
  if (!modes) {
    for (bd_pooling mode = 0; mode < BD_POOLING_MODES; mode++)
      if (bd_settings_flag(&s, known[mode], false)) out->pooling[out->pooling_count++] = mode;
    if (!out->pooling_count) out->pooling[out->pooling_count++] = BD_POOL_MEAN;
  } else if (modes->type == BD_JSON_ARRAY) {
    BD_JSON_EACH (mode, modes) add_pooling(&s, mode, out);
    if (!modes->count) bd_settings_fail(&s, "pooling_mode is an empty list");
  } else {
    add_pooling(&s, modes, out);
  }
  return s.status;
}

static bd_status read_splade_pooling(const bd_folder *folder, const char *part, bd_embedding_config *out) {
  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, part, "config.json", false, &s));
  bd_settings_expect(&s, "pooling_strategy", "max");
  bd_settings_expect(&s, "activation_function", "relu");
  bd_settings_refuse_others(&s, (const char *[]){"pooling_strategy", "activation_function", "embedding_dimension",
                                                 "word_embedding_dimension", "chunk_size", NULL});
  out->sparse = true;
  return s.status;
}

static void expect_pooled_vector(bd_settings *s) {
  bd_settings_expect(s, "module_input_name", "sentence_embedding");
  bd_settings_expect(s, "module_output_name", "sentence_embedding");
}

static bd_status read_dense(const bd_folder *folder, const bd_module_place *place, bd_module *out) {
  static const bd_choice activations[] = {
      {"Tanh", BD_TANH}, {"Identity", BD_IDENTITY}, {"ReLU", BD_RELU}, {"GELU", BD_GELU}, {0}};
  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, place->part, "config.json", true, &s));
  expect_pooled_vector(&s);
  bd_settings_refuse_others(&s, (const char *[]){"in_features", "out_features", "bias", "activation_function",
                                                 "module_input_name", "module_output_name", NULL});
  out->kind = BD_MODULE_DENSE;
  out->in = bd_settings_size(&s, "in_features", 0, BD_MAX_WIDTH);
  out->out = bd_settings_size(&s, "out_features", 0, BD_MAX_WIDTH);
  if (!out->in || !out->out) bd_settings_fail(&s, "%s is missing", out->in ? "out_features" : "in_features");
  out->has_bias = bd_settings_flag(&s, "bias", true);
  const char *activation = bd_settings_string(&s, "activation_function", "torch.nn.Tanh");
  out->activation =
      bd_settings_choose(&s, "activation_function", bd_class_within("torch.nn.", activation), activations);
  BD_CHECK(s.status);
  return bd_arena_printf(folder->arena, &out->scope, "%slinear", place->prefix);
}

static bd_status read_normalize(const bd_folder *folder, const char *part, const char *type, bd_module *out) {
  out->kind = BD_MODULE_NORMALIZE;
  /* Under its old name it was saved with no settings, so the hub need not be asked for them. */
  bd_folder known = *folder;
  if (strcmp(type, "sentence_transformers.models.Normalize") == 0) known.fetch = NULL;
  bd_settings s;
  BD_CHECK(bd_folder_settings(&known, part, "config.json", false, &s));
  expect_pooled_vector(&s);
  bd_settings_refuse_others(&s, (const char *[]){"module_input_name", "module_output_name", NULL});
  return s.status;
}

static bd_status read_part(bd_arena *arena, bd_settings *entry, const char **part) {
  const char *path = bd_settings_string(entry, "path", "");
  if (strncmp(path, "./", 2) == 0 || strcmp(path, ".") == 0) path += path[1] ? 2 : 1;
  const int size = (int)strlen(path) - (*path && path[1] && path[strlen(path) - 1] == '/');
  BD_CHECK(bd_arena_printf(arena, &path, "%.*s", size, path));
  if (*path && !bd_stays_inside(path)) bd_settings_fail(entry, "the path \"%s\" is not inside the folder", path);
  BD_CHECK(entry->status);
  return bd_arena_printf(arena, part, "%s%s", path, *path ? "/" : "");
}

static bool belongs_at(const model_form *form, int index, module_kind kind) {
  if (index == 0) return kind == TRANSFORMER || (kind == MLM_TRANSFORMER && form->second == SPLADE_POOLING);
  if (index < form->leading_modules) return kind == form->second;
  return form->second == POOLING && (kind == DENSE || kind == NORMALIZE);
}

static bd_status read_modules(const bd_folder *folder, const char *path, const model_form *form,
                              bd_sentence_model *out) {
  static const bd_choice kinds[] = {{"Transformer", TRANSFORMER},
                                    {"MLMTransformer", MLM_TRANSFORMER},
                                    {"Pooling", POOLING},
                                    {"SpladePooling", SPLADE_POOLING},
                                    {"Dense", DENSE},
                                    {"Normalize", NORMALIZE},
                                    {0}};
  const bd_json *list;
  BD_CHECK(bd_json_read(folder->arena, path, &list));
  if (list->type != BD_JSON_ARRAY || list->count < (size_t)form->leading_modules)
    return bd_fail(BD_ERR_MODEL, "%s: expected a list of %s", path, form->order);
  bd_module *modules;
  bd_module_place *places;
  BD_CHECK(BD_NEW(folder->arena, modules, list->count));
  BD_CHECK(BD_NEW(folder->arena, places, list->count));
  out->embedding.modules = modules;
  out->places = places;

  int index = 0;
  BD_JSON_EACH (item, list) {
    bd_settings entry = {path, item, BD_OK};
    const char *type = bd_settings_as_string(&entry, "a module's type", bd_json_member(item, "type")), *part;
    const module_kind kind =
        bd_settings_choose(&entry, "the module", bd_class_within("sentence_transformers.", type), kinds);
    if (!belongs_at(form, index, kind))
      bd_settings_fail(&entry, "module %d is %s: expected %s", index, type, form->order);
    BD_CHECK(read_part(folder->arena, &entry, &part));
    if (index == 0) {
      BD_CHECK(read_transformer(folder, part, form, out));
    } else if (kind == SPLADE_POOLING) {
      BD_CHECK(read_splade_pooling(folder, part, &out->embedding));
    } else if (kind == POOLING) {
      BD_CHECK(read_pooling(folder, part, &out->embedding));
    } else {
      const int m = out->embedding.module_count++;
      places[m].part = part;
      BD_CHECK(bd_arena_printf(folder->arena, &places[m].prefix, "module.%d.", index));
      BD_CHECK(kind == DENSE ? read_dense(folder, &places[m], &modules[m])
                             : read_normalize(folder, part, type, &modules[m]));
    }
    index++;
  }
  return BD_OK;
}

bd_status bd_sentence_model_read(const bd_folder *folder, bd_sentence_model *out) {
  *out = (bd_sentence_model){.encoder_part = "", .embedding = {.pool_prompt = true}};
  const char *path;
  BD_CHECK(bd_folder_find(folder, "", "modules.json", &path));
  if (!path) return BD_OK;
  const model_form *form;
  BD_CHECK(read_whole_model(folder, &form, out));
  return read_modules(folder, path, form, out);
}

bd_status bd_sentence_model_finish(const bd_folder *folder, bd_sentence_model *model, int hidden) {
  bd_embedding_config *embedding = &model->embedding;
  int width = hidden * embedding->pooling_count;
  for (int m = 0; m < embedding->module_count; m++) {
    const bd_module *module = &embedding->modules[m];
    if (module->kind != BD_MODULE_DENSE) continue;
    if (module->in != width)
      return bd_fail(BD_ERR_MODEL, "%s/%sconfig.json: in_features is %d, but the module before it gives %d values",
                     folder->root, model->places[m].part, module->in, width);
    width = module->out;
  }
  if (embedding->dimensions >= width) embedding->dimensions = 0;
  return BD_OK;
}
