#include "checkpoint/description.h"

#include <string.h>

#include "base/file.h"
#include "checkpoint/sentence_model.h"

enum { MAX_LAYERS = 1 << 10 };

static void refuse_other_models(bd_settings *s) {
  if (!bd_settings_get(s, "model_type", BD_JSON_STRING))
    bd_settings_fail(s, "model_type is missing; if this is a BERT, add \"model_type\": \"bert\"");
  bd_settings_expect(s, "model_type", "bert");
  bd_settings_expect(s, "position_embedding_type", "absolute");
  static const char *const refused[] = {"is_decoder",   "is_causal",           "add_cross_attention",
                                        "pruned_heads", "quantization_config", "transformers_weights"};
  for (size_t i = 0; i < BD_COUNT(refused); i++) bd_settings_refuse(s, refused[i]);

  const bd_json *custom_code = bd_settings_get(s, "auto_map", BD_JSON_OBJECT);
  static const char *const classes[] = {"AutoModel", "AutoModelForMaskedLM", "AutoConfig"};
  for (size_t i = 0; i < BD_COUNT(classes); i++)
    if (bd_json_member(custom_code, classes[i]))
      bd_settings_fail(s, "auto_map replaces %s with the model's own code, which is not supported", classes[i]);
}

/* The fallbacks are those of transformers' BertConfig. */
static bd_status read_config(const bd_folder *folder, const char *part, bd_config *c) {
  static const bd_choice activations[] = {{"gelu", BD_GELU},
                                          {"gelu_python", BD_GELU},
                                          {"gelu_new", BD_GELU_TANH},
                                          {"gelu_fast", BD_GELU_TANH},
                                          {"gelu_accurate", BD_GELU_TANH},
                                          {"gelu_pytorch_tanh", BD_GELU_TANH},
                                          {"gelu_python_tanh", BD_GELU_TANH},
                                          {"relu", BD_RELU},
                                          {"tanh", BD_TANH},
                                          {"linear", BD_IDENTITY},
                                          {0}};
  const char *adapter;
  BD_CHECK(bd_folder_find(folder, part, "adapter_config.json", &adapter));
  if (adapter)
    return bd_fail(BD_ERR_MODEL, "%s: PEFT adapters are not supported; save the result of merge_and_unload()", adapter);

  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, part, "config.json", true, &s));
  refuse_other_models(&s);
  c->layers = bd_settings_size(&s, "num_hidden_layers", 12, MAX_LAYERS);
  c->hidden = bd_settings_size(&s, "hidden_size", 768, BD_MAX_WIDTH);
  c->heads = bd_settings_size(&s, "num_attention_heads", 12, BD_MAX_WIDTH);
  c->inner = bd_settings_size(&s, "intermediate_size", 3072, BD_MAX_WIDTH);
  c->vocabulary = bd_settings_size(&s, "vocab_size", 30522, BD_MAX_IDS);
  c->positions = bd_settings_size(&s, "max_position_embeddings", 512, BD_MAX_IDS);
  c->token_types = bd_settings_size(&s, "type_vocab_size", 2, BD_MAX_IDS);
  c->tied_embeddings = bd_settings_flag(&s, "tie_word_embeddings", true);
  c->activation = bd_settings_choose(&s, "hidden_act", bd_settings_string(&s, "hidden_act", "gelu"), activations);
  if (c->hidden % c->heads)
    bd_settings_fail(&s, "num_attention_heads %d does not divide hidden_size %d", c->heads, c->hidden);

  const bd_json *given = bd_settings_get(&s, "layer_norm_eps", BD_JSON_NUMBER);
  const double epsilon = given ? given->number : 1e-12;
  if (!(epsilon >= 0 && epsilon <= 1)) bd_settings_fail(&s, "layer_norm_eps must be from 0 to 1, but is %g", epsilon);
  c->norm_epsilon = (float)epsilon;
  return s.status;
}

/* Finds the files that bd_tokenizer_open reads, and the limit that they state. */
static bd_status find_tokenizer(const bd_folder *folder, const char *part, int *limit) {
  const char *path;
  BD_CHECK(bd_folder_find(folder, part, "tokenizer.json", &path));
  if (!path) BD_CHECK(bd_folder_find(folder, part, "vocab.txt", &path));
  if (!path) return bd_fail(BD_ERR_MODEL, "%s has neither %stokenizer.json nor %svocab.txt", folder->name, part, part);

  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, part, "tokenizer_config.json", false, &s));
  if (!bd_json_member(s.root, "added_tokens_decoder")) { /* which stands in for these older files */
    BD_CHECK(bd_folder_find(folder, part, "special_tokens_map.json", &path));
    BD_CHECK(bd_folder_find(folder, part, "added_tokens.json", &path));
  }
  if (!*limit) *limit = bd_settings_limit(&s, "model_max_length");
  if (!*limit) *limit = bd_settings_limit(&s, "max_len");
  return s.status;
}

static bd_status add_weight_file(bd_arena *arena, const char *path, const char *prefix, const bd_weight_file **list) {
  for (const bd_weight_file *file = *list; file; file = file->next)
    if (strcmp(file->path, path) == 0 && strcmp(file->prefix, prefix) == 0) return BD_OK;
  bd_weight_file *file;
  BD_CHECK(BD_NEW(arena, file, 1));
  *file = (bd_weight_file){path, prefix, *list};
  *list = file;
  return BD_OK;
}

static bd_status find_shards(const bd_folder *folder, const char *part, const char *prefix, const char *index_path,
                             const bd_weight_file **list) {
  bd_settings index;
  BD_CHECK(bd_settings_read(folder->arena, index_path, &index));
  const bd_json *map = bd_settings_get(&index, "weight_map", BD_JSON_OBJECT);
  if (!bd_json_first(map)) bd_settings_fail(&index, "weight_map is missing or empty");
  BD_JSON_EACH (tensor, map) {
    const char *shard = bd_settings_as_string(&index, tensor->key.data, tensor), *path;
    if (!bd_stays_inside(shard)) bd_settings_fail(&index, "the shard \"%s\" is not inside the folder", shard);
    BD_CHECK(index.status);
    BD_CHECK(bd_folder_find(folder, part, shard, &path));
    if (!path) return bd_fail(BD_ERR_MODEL, "%s lists the shard %s, which is missing", index_path, shard);
    BD_CHECK(add_weight_file(folder->arena, path, prefix, list));
  }
  return index.status;
}

static bd_status explain_missing_weights(const bd_folder *folder, const char *part) {
  /* It keeps every tensor under its name, so it serves for an encoder with any head and for a Dense module. */
  static const char convert[] =
      "python -c \"import glob, torch, safetensors.torch as s; s.save_file({k: v.contiguous().clone() "
      "for f in glob.glob('pytorch_model*.bin') for k, v in torch.load(f, 'cpu', weights_only=True).items()}, "
      "'model.safetensors', {'format': 'pt'})\"";
  if (folder->fetch)
    return bd_fail(BD_ERR_MODEL,
                   "%s has no %smodel.safetensors. If it has %spytorch_model.bin, copy the model to a folder with "
                   "`hf download --local-dir`, use that folder, and first run this beside the file: %s",
                   folder->name, part, part, convert);
  static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
  for (size_t i = 0; i < BD_COUNT(pickles); i++) {
    const char *path;
    BD_CHECK(bd_folder_find(folder, part, pickles[i], &path));
    if (path)
      return bd_fail(BD_ERR_MODEL,
                     "%s: pickled weights are not supported. To convert them, run this beside the file: %s", path,
                     convert);
  }
  return bd_fail(BD_ERR_MODEL, "%s has no weights: %smodel.safetensors is missing", folder->name, part);
}

static bd_status find_weights(const bd_folder *folder, const char *part, const char *prefix,
                              const bd_weight_file **list) {
  const char *single, *index;
  BD_CHECK(bd_folder_path(folder, part, "model.safetensors", &single));
  BD_CHECK(bd_folder_path(folder, part, "model.safetensors.index.json", &index));
  /* A cache that has the index need not ask the hub about the single file. */
  if (bd_file_exists(single) || !bd_file_exists(index)) {
    BD_CHECK(bd_folder_find(folder, part, "model.safetensors", &single));
    if (single) return add_weight_file(folder->arena, single, prefix, list);
  }
  BD_CHECK(bd_folder_find(folder, part, "model.safetensors.index.json", &index));
  return index ? find_shards(folder, part, prefix, index, list) : explain_missing_weights(folder, part);
}

bd_status bd_describe(const bd_folder *folder, bool with_weights, bd_description *out) {
  *out = (bd_description){0};
  bd_sentence_model model;
  BD_CHECK(bd_sentence_model_read(folder, &model));
  BD_CHECK(read_config(folder, model.encoder_part, &out->config));
  BD_CHECK(bd_sentence_model_finish(folder, &model, out->config.hidden));
  BD_CHECK(find_tokenizer(folder, model.encoder_part, &model.max_length));
  out->embedding = model.embedding;
  out->max_length = model.max_length ? bd_min(model.max_length, out->config.positions) : out->config.positions;
  out->lower_case = model.lower_case;
  const int part_size = (int)strlen(model.encoder_part);
  BD_CHECK(bd_arena_printf(folder->arena, &out->tokenizer_folder, "%s%s%.*s", folder->root, part_size ? "/" : "",
                           part_size - 1, model.encoder_part));
  if (!with_weights) return BD_OK;

  for (int m = 0; m < model.embedding.module_count; m++)
    if (model.embedding.modules[m].kind == BD_MODULE_DENSE)
      BD_CHECK(find_weights(folder, model.places[m].part, model.places[m].prefix, &out->weight_files));
  return find_weights(folder, model.encoder_part, "", &out->weight_files);
}
