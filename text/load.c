/* Builds a tokenizer as transformers' AutoTokenizer does. */
#include <stdlib.h>

#include "base/file.h"
#include "text/load_added.h"
#include "text/load_stages.h"

enum { BERT_LONGEST_WORD = 100, T5_UNKNOWN_ID = 2, XLM_ROBERTA_UNKNOWN_ID = 3 };

typedef struct {
  bd_tokenizer *tokenizer;
  bd_arena file_arena; /* which the tokenizer outlives */
  bd_tokenizer_files files;
  /* If there is no tokenizer.json: vocab.txt, or vocab.json and merges.txt. */
  bd_text vocabulary_lines, merge_lines;
  bd_settings vocabulary_object;
  const bd_tokenizer_class *class;
  bd_text unknown_token;
  bd_vocabulary vocabulary;
} loader;

static bd_status error_in(const char *place, bd_status status) {
  return status == BD_OK ? BD_OK : bd_fail(status, "%s: %s", place, bd_error());
}

static bd_status refuse_unsupported_config(bd_settings *config) {
  if (bd_settings_flag(config, "split_special_tokens", false))
    bd_settings_fail(config, "split_special_tokens is not supported");
  const bd_json *code = bd_json_member(config->root, "auto_map");
  if (code && (code->type == BD_JSON_ARRAY || bd_json_member(code, "AutoTokenizer")))
    bd_settings_fail(config, "auto_map asks for a tokenizer in the model's own code, which is not supported");
  static const char *const other_sources[] = {"fast_tokenizer_files", "gguf_file", "init_inputs"};
  for (size_t i = 0; i < BD_COUNT(other_sources); i++) bd_settings_refuse(config, other_sources[i]);
  bd_settings_expect(config, "truncation_side", "right");
  return config->status;
}

static bool is_generic(const loader *l) { return l->class->id == BD_CLASS_GENERIC; }

static bd_status read_wordpiece(loader *l, bd_settings *model) {
  bd_tokenizer *t = l->tokenizer;
  BD_CHECK(model->root ? bd_vocabulary_from_object(&l->vocabulary, &t->arena, model)
                       : bd_vocabulary_from_lines(&l->vocabulary, &t->arena, l->vocabulary_lines));
  bd_wordpiece_options options = {l->unknown_token, {"##", 2}, BERT_LONGEST_WORD};
  if (is_generic(l)) {
    options.unknown = bd_settings_require(model, "unk_token", BD_JSON_STRING)->string;
    options.prefix = bd_settings_require(model, "continuing_subword_prefix", BD_JSON_STRING)->string;
    const double longest = bd_settings_require(model, "max_input_chars_per_word", BD_JSON_NUMBER)->number;
    if (longest >= 0)
      options.longest_word = longest < INT32_MAX ? (size_t)longest : INT32_MAX;
    else
      bd_settings_fail(model, "max_input_chars_per_word is %g", longest);
    BD_CHECK(model->status);
  }
  return bd_wordpiece_init(&t->wordpiece, &t->arena, &l->vocabulary, &options);
}

/* What it says of unknown characters does not matter, since every byte is known. */
static bd_status read_bpe(loader *l, bd_settings *model) {
  if (is_generic(l)) {
    const bd_json *dropout = bd_settings_get(model, "dropout", BD_JSON_NUMBER);
    if (dropout && dropout->number != 0) bd_settings_fail(model, "dropout is not supported");
    bd_settings_expect(model, "continuing_subword_prefix", "");
    bd_settings_expect(model, "end_of_word_suffix", "");
  }
  bd_tokenizer *t = l->tokenizer;
  BD_CHECK(bd_vocabulary_from_object(&l->vocabulary, &t->arena, model));
  return bd_bpe_init(&t->bpe, &t->arena, &l->vocabulary, model,
                     is_generic(l) && bd_settings_flag(model, "ignore_merges", false));
}

/* Gives vocab.json and merges.txt the form that they have in tokenizer.json. */
static bd_status read_bpe_files(loader *l) {
  static const char heading[] = "#version";
  bd_json merges = {BD_JSON_ARRAY, .key = {"merges", strlen("merges")}};
  const bd_json **last = &merges.first;
  for (const char *line = l->merge_lines.data; *line; line += *line == '\n') {
    const size_t size = strcspn(line, "\n");
    if (strncmp(line, heading, strlen(heading)) != 0) {
      bd_json *merge;
      BD_CHECK(BD_NEW(&l->file_arena, merge, 1));
      *merge = (bd_json){BD_JSON_STRING, .string = {line, size - (size && line[size - 1] == '\r')}};
      *last = merge;
      last = &merge->next;
      merges.count++;
    }
    line += size;
  }
  bd_json vocabulary = *l->vocabulary_object.root;
  vocabulary.key = (bd_text){"vocab", strlen("vocab")};
  vocabulary.next = &merges;
  const bd_json both = {BD_JSON_OBJECT, .count = 2, .first = &vocabulary};
  return read_bpe(l, &(bd_settings){"vocab.json and merges.txt", &both, BD_OK});
}

static int32_t unigram_unknown_id(const loader *l, bd_settings *model) {
  switch (l->class->id) {
    case BD_CLASS_T5: return T5_UNKNOWN_ID;
    case BD_CLASS_XLM_ROBERTA: return XLM_ROBERTA_UNKNOWN_ID;
    case BD_CLASS_CAMEMBERT:
      for (size_t id = 0; id < l->vocabulary.count; id++)
        if (bd_same_text(l->vocabulary.tokens[id].spelling, l->unknown_token)) return id;
      return 0;
    default:
      bd_settings_refuse(model, "byte_fallback");
      return bd_settings_as_id(model, "the unknown token", bd_json_member(model->root, "unk_id"));
  }
}

static bd_status read_unigram(loader *l, bd_settings *model) {
  bd_tokenizer *t = l->tokenizer;
  double *scores;
  BD_CHECK(bd_vocabulary_from_scored_list(&l->vocabulary, &t->arena, model, is_generic(l), &scores));
  const int32_t unknown = unigram_unknown_id(l, model);
  BD_CHECK(model->status);
  return bd_unigram_init(&t->unigram, &t->arena, &l->vocabulary, scores, unknown);
}

static const struct {
  const char *type;
  bd_status (*read)(loader *l, bd_settings *model);
} models[] = {
    [BD_SPLIT_BERT] = {"WordPiece", read_wordpiece},
    [BD_SPLIT_GPT2] = {"BPE", read_bpe},
    [BD_SPLIT_QWEN2] = {"BPE", read_bpe},
    [BD_SPLIT_METASPACE] = {"Unigram", read_unigram},
};

/* Older files do not state it. */
static const char *model_type(bd_settings *model) {
  const bd_json *vocabulary = bd_json_member(model->root, "vocab");
  const char *guess = vocabulary && vocabulary->type == BD_JSON_ARRAY ? "Unigram" : "WordPiece";
  return bd_settings_string(model, "type", bd_json_member(model->root, "merges") ? "BPE" : guess);
}

static bd_status read_model(loader *l) {
  bd_settings *file = &l->files.tokenizer;
  if (!file->root && l->class->id == BD_CLASS_ROBERTA) return read_bpe_files(l);
  if (!file->root) return error_in("vocab.txt", read_wordpiece(l, file));
  bd_settings_require(file, "model", BD_JSON_OBJECT);
  BD_CHECK(file->status);
  const bd_split_kind split = l->tokenizer->splitter.kind;
  bd_settings model = bd_settings_enter(file, "model");
  const char *type = model_type(&model);
  if (strcmp(type, models[split].type) != 0)
    bd_settings_fail(&model, "%s is not supported with this pre-tokenizer, only %s", type, models[split].type);
  return error_in(file->path, model.status == BD_OK ? models[split].read(l, &model) : model.status);
}

/* Of the stored truncation only the side counts, as the default for the config's. */
static bd_status refuse_stored_left_truncation(bd_tokenizer_files *files) {
  if (bd_json_member(files->config.root, "truncation_side")) return BD_OK;
  bd_settings truncation = bd_settings_enter(&files->tokenizer, "truncation");
  bd_settings_expect(&truncation, "direction", "Right");
  bd_settings_leave(&files->tokenizer, &truncation);
  return files->tokenizer.status;
}

static bool returns_types(loader *l) {
  const bd_json *inputs = bd_settings_get(&l->files.config, "model_input_names", BD_JSON_ARRAY);
  BD_JSON_EACH (name, inputs)
    if (name->type == BD_JSON_STRING && strcmp(name->string.data, "token_type_ids") == 0) return true;
  return !inputs && l->class->id == BD_CLASS_BERT;
}

static bd_status read_template(loader *l, const int32_t role_ids[BD_ROLE_COUNT]) {
  bd_template *template = &l->tokenizer->template;
  const bd_tokenizer_class *class = l->class;
  template->has_types = returns_types(l);
  template->trims_offsets = class->id == BD_CLASS_MPNET ||
                            (class->id == BD_CLASS_ROBERTA && bd_settings_flag(&l->files.config, "trim_offsets", true));
  template->keeps_prefix_space = l->tokenizer->splitter.adds_prefix;
  BD_CHECK(l->files.config.status);
  if (!class->layout) {
    bd_template_read(template, &l->files.tokenizer);
    return l->files.tokenizer.status;
  }
  const bd_role missing = role_ids[class->opening] < 0 ? class->opening : class->closing;
  if (role_ids[missing] < 0) return bd_fail(BD_ERR_MODEL, "the tokenizer's class needs a %s", bd_role_keys[missing]);
  bd_template_lay_out(template, class->layout, role_ids[class->opening], role_ids[class->closing]);
  return BD_OK;
}

static bd_status index_spellings(bd_tokenizer *t, const bd_vocabulary *vocabulary) {
  const bd_token *tokens = vocabulary->tokens;
  const bd_added_token *added = t->added.tokens;
  for (size_t i = 0; i < vocabulary->count; i++) t->size = bd_max(t->size, tokens[i].id + 1);
  for (size_t i = 0; i < t->added.count; i++) t->size = bd_max(t->size, added[i].id + 1);
  for (const bd_form *form = t->template.forms; form < t->template.forms + 2; form++)
    for (int i = 0; i < form->count; i++) t->size = bd_max(t->size, form->ids[i] + 1);
  BD_CHECK(BD_NEW(&t->arena, t->spellings, t->size));
  for (size_t i = 0; i < vocabulary->count; i++) t->spellings[tokens[i].id] = tokens[i].spelling;
  for (size_t i = 0; i < t->added.count; i++) t->spellings[added[i].id] = added[i].content;
  return BD_OK;
}

static bd_status build(loader *l) {
  bd_tokenizer *t = l->tokenizer;
  BD_CHECK(bd_class_choose(&l->files, &l->class));
  BD_CHECK(refuse_unsupported_config(&l->files.config));
  BD_CHECK(refuse_stored_left_truncation(&l->files));
  BD_CHECK(bd_stages_read(t, &l->files, l->class));
  BD_CHECK(bd_role_read(&l->files, l->class, BD_UNK, &l->unknown_token));
  if (!l->unknown_token.data && !is_generic(l) && t->splitter.kind == BD_SPLIT_BERT)
    return bd_fail(BD_ERR_MODEL, "the tokenizer's class needs an unk_token");
  BD_CHECK(read_model(l));

  int32_t role_ids[BD_ROLE_COUNT];
  BD_CHECK(bd_added_read(&l->files, l->class, &l->vocabulary, &t->arena, &t->added, role_ids));
  t->mask_id = role_ids[BD_MASK];
  BD_CHECK(read_template(l, role_ids));
  BD_CHECK(bd_added_init(&t->raw_tokens, &t->arena, t->added, NULL));
  for (size_t lower = 0; lower < BD_COUNT(t->normalized_tokens); lower++) {
    bd_normalizer normalizer = t->normalizer;
    normalizer.lowercase_first = lower;
    BD_CHECK(bd_added_init(&t->normalized_tokens[lower], &t->arena, t->added, &normalizer));
  }
  return index_spellings(t, &l->vocabulary);
}

static bd_status read_if_present(loader *l, const char *folder, const char *name, bd_settings *out) {
  bd_path path;
  BD_CHECK(bd_path_printf(path, "%s/%s", folder, name));
  const bd_status status = bd_settings_read(&l->file_arena, bd_file_exists(path) ? path : NULL, out);
  out->path = name; /* Later errors get the folder from load_folder. */
  return status;
}

static bd_status read_text_if_present(loader *l, const char *folder, const char *name, bd_text *out) {
  bd_path path;
  BD_CHECK(bd_path_printf(path, "%s/%s", folder, name));
  return bd_file_exists(path) ? bd_file_read(&l->file_arena, path, out) : BD_OK;
}

static bd_status read_older_vocabulary(loader *l, const char *folder) {
  BD_CHECK(read_text_if_present(l, folder, "vocab.txt", &l->vocabulary_lines));
  BD_CHECK(read_text_if_present(l, folder, "merges.txt", &l->merge_lines));
  if (l->merge_lines.data) BD_CHECK(read_if_present(l, folder, "vocab.json", &l->vocabulary_object));
  l->files.has_merges = l->vocabulary_object.root;
  if (l->vocabulary_lines.data || l->files.has_merges) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s has neither tokenizer.json nor vocab.txt, nor vocab.json with merges.txt", folder);
}

static bd_status load_folder(loader *l, const char *folder) {
  BD_CHECK(read_if_present(l, folder, "config.json", &l->files.model_config));
  BD_CHECK(read_if_present(l, folder, "tokenizer_config.json", &l->files.config));
  BD_CHECK(read_if_present(l, folder, "tokenizer.json", &l->files.tokenizer));
  if (!bd_json_member(l->files.config.root, "added_tokens_decoder")) { /* which stands in for these older files */
    BD_CHECK(read_if_present(l, folder, "special_tokens_map.json", &l->files.special_tokens_map));
    BD_CHECK(read_if_present(l, folder, "added_tokens.json", &l->files.added_tokens));
  }
  if (!l->files.tokenizer.root) BD_CHECK(read_older_vocabulary(l, folder));
  return error_in(folder, build(l));
}

/* From `folder`, or if that is NULL from `lines`. */
static bd_status load(const char *folder, bd_text lines, bd_tokenizer **out) {
  *out = NULL;
  bd_unicode_prepare();
  bd_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
  if (!tokenizer) return bd_fail(BD_ERR_MEMORY, "out of memory for a tokenizer");
  loader l = {.tokenizer = tokenizer, .vocabulary_lines = lines};
  const bd_status status = folder ? load_folder(&l, folder) : build(&l);
  bd_arena_free(&l.file_arena);
  if (status == BD_OK)
    *out = tokenizer;
  else
    bd_tokenizer_close(tokenizer);
  return status;
}

bd_status bd_tokenizer_open(const char *folder, bd_tokenizer **out) { return load(folder, (bd_text){0}, out); }

bd_status bd_tokenizer_from_vocabulary(bd_text lines, bd_tokenizer **out) { return load(NULL, lines, out); }

void bd_tokenizer_close(bd_tokenizer *tokenizer) {
  if (!tokenizer) return;
  bd_arena_free(&tokenizer->arena);
  free(tokenizer);
}
