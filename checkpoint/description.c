#include "checkpoint/description.h"

#include <string.h>

#include "base/file.h"
#include "checkpoint/classifier.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/sentence_model.h"
#include "checkpoint/torch_file.h"

static bd_status read_config(const bd_folder *folder, bd_family_list families, bd_sentence_model *model,
                             bd_description *out) {
  bd_config *c = &out->config;
  const char *part = model->encoder_part;
  const char *adapter;
  BD_CHECK(bd_folder_find(folder, part, "adapter_config.json", &adapter));
  if (adapter)
    return bd_fail(BD_ERR_MODEL, "%s: PEFT adapters are not supported; save the result of merge_and_unload()", adapter);

  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, part, "config.json", true, &s));
  BD_CHECK(bd_family_read(folder->arena, families, &s, c, &out->family));
  BD_CHECK(bd_classifier_read(folder->arena, &s, c));
  if (model->states_rerank_scoring) c->rerank_scoring = model->rerank_scoring;
  c->states_rerank_scoring |= model->states_rerank_scoring;
  if (!model->embedding.pooling_count) {
    model->embedding.is_guessed = !model->embedding.sparse;
    const bool is_causal = out->family->is_decoder && bd_saved_as(&s, "ForCausalLM");
    model->embedding.pooling[model->embedding.pooling_count++] = is_causal ? BD_POOL_LAST_TOKEN : BD_POOL_MEAN;
  }
  return s.status;
}

/* `stated` is 0 if the folder has no limit, and huge if its tokenizer says "unlimited". */
static int settle_length(bd_config *c, int stated) {
  enum { USUAL_LENGTH = 512, LONGEST = 8192 };
  if (!c->positions) { /* Relative positions set no limit. */
    if (!stated || stated > BD_MAX_IDS) stated = USUAL_LENGTH;
    c->positions = (int)bd_max(stated, LONGEST);
  }
  const int usable = c->positions - c->first_position;
  return stated ? (int)bd_min(stated, usable) : usable;
}

static bd_status find_vocabulary(const bd_folder *folder, const char *part) {
  const char *path;
  BD_CHECK(bd_folder_find(folder, part, "tokenizer.json", &path));
  if (!path) BD_CHECK(bd_folder_find(folder, part, "vocab.txt", &path));
  if (path) return BD_OK;
  BD_CHECK(bd_folder_find(folder, part, "vocab.json", &path));
  if (path) BD_CHECK(bd_folder_find(folder, part, "merges.txt", &path));
  if (path) return BD_OK;
  return bd_fail(BD_ERR_MODEL,
                 "%s has no %stokenizer.json, no vocab.txt, and no vocab.json with merges.txt. To make the first from "
                 "other tokenizer files, load them with transformers' AutoTokenizer and call save_pretrained()",
                 folder->name, part);
}

static bd_status find_chat_template(const bd_folder *folder, bool is_decoder, const bd_settings *tokenizer_config,
                                    bool *found) {
  const bd_json *stated = bd_json_member(tokenizer_config->root, "chat_template");
  *found = stated && stated->type != BD_JSON_NULL;
  if (*found) return BD_OK;
  /* Only language models are published with one, so the hub need not be asked about the others. */
  bd_folder searched = *folder;
  if (!is_decoder) searched.fetch = NULL;
  const char *path;
  BD_CHECK(bd_folder_find(&searched, "", "chat_template.jinja", &path));
  *found = path;
  return BD_OK;
}

/* Finds the files that bd_tokenizer_open reads, and what they state for the whole model. */
static bd_status find_tokenizer(const bd_folder *folder, bool is_decoder, bd_sentence_model *model) {
  const char *part = model->encoder_part, *path;
  BD_CHECK(find_vocabulary(folder, part));
  bd_settings s;
  BD_CHECK(bd_folder_settings(folder, part, "tokenizer_config.json", false, &s));
  if (!bd_json_member(s.root, "added_tokens_decoder")) { /* which stands in for these older files */
    BD_CHECK(bd_folder_find(folder, part, "special_tokens_map.json", &path));
    BD_CHECK(bd_folder_find(folder, part, "added_tokens.json", &path));
  }
  if (model->embedding.is_guessed)
    BD_CHECK(find_chat_template(folder, is_decoder, &s, &model->embedding.has_chat_template));
  if (!model->max_length) model->max_length = bd_settings_limit(&s, "model_max_length");
  if (!model->max_length) model->max_length = bd_settings_limit(&s, "max_len");
  return s.status;
}

static bd_status add_weight_file(bd_arena *arena, const char *path, bd_weight_file kind, const bd_weight_file **list) {
  for (const bd_weight_file *file = *list; file; file = file->next)
    if (strcmp(file->path, path) == 0 && strcmp(file->prefix, kind.prefix) == 0) return BD_OK;
  bd_weight_file *file;
  BD_CHECK(BD_NEW(arena, file, 1));
  *file = (bd_weight_file){path, kind.prefix, kind.list, *list};
  *list = file;
  return BD_OK;
}

static bd_status find_shards(const bd_folder *folder, const char *part, bd_weight_file kind, const char *index_path,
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
    BD_CHECK(add_weight_file(folder->arena, path, kind, list));
  }
  return index.status;
}

static bd_status find_weights(const bd_folder *folder, const char *part, const char *prefix,
                              const bd_weight_file **list) {
  static const struct {
    const char *single, *index;
    bd_tensor_lister *list;
  } formats[] = {{"model.safetensors", "model.safetensors.index.json", bd_safetensors_list},
                 {"pytorch_model.bin", "pytorch_model.bin.index.json", bd_torch_file_list}};
  for (size_t f = 0; f < BD_COUNT(formats); f++) {
    const bd_weight_file kind = {.prefix = prefix, .list = formats[f].list};
    const char *single, *index;
    BD_CHECK(bd_folder_path(folder, part, formats[f].single, &single));
    BD_CHECK(bd_folder_path(folder, part, formats[f].index, &index));
    /* A cache that has the index need not ask the hub about the single file. */
    if (bd_file_exists(single) || !bd_file_exists(index)) {
      BD_CHECK(bd_folder_find(folder, part, formats[f].single, &single));
      if (single) return add_weight_file(folder->arena, single, kind, list);
    }
    BD_CHECK(bd_folder_find(folder, part, formats[f].index, &index));
    if (index) return find_shards(folder, part, kind, index, list);
  }
  return bd_fail(BD_ERR_MODEL, "%s has no weights: %smodel.safetensors is missing, and so is %spytorch_model.bin",
                 folder->name, part, part);
}

bd_status bd_describe(const bd_folder *folder, bd_family_list families, bool with_weights, bd_description *out) {
  *out = (bd_description){0};
  bd_sentence_model model;
  BD_CHECK(bd_sentence_model_read(folder, &model));
  BD_CHECK(read_config(folder, families, &model, out));
  BD_CHECK(bd_sentence_model_finish(folder, &model, out->config.hidden));
  BD_CHECK(find_tokenizer(folder, out->family->is_decoder, &model));
  out->embedding = model.embedding;
  out->max_length = settle_length(&out->config, model.max_length);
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
