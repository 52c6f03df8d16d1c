/* Builds a tokenizer as transformers' AutoTokenizer does. Its BertTokenizer class takes only the vocabulary and the
 * added tokens from tokenizer.json, and the rest from tokenizer_config.json. Its generic class obeys tokenizer.json. */
#include <stdlib.h>

#include "base/file.h"
#include "text/load_added.h"
#include "text/pipeline.h"

static const char *const bert_classes[] = {"BertTokenizer",       "DistilBertTokenizer",  "ElectraTokenizer",
                                           "MobileBertTokenizer", "SqueezeBertTokenizer", NULL};
static const char *const generic_classes[] = {"PreTrainedTokenizer", "TokenizersBackend", NULL};
/* For other types, transformers has another default class, or overrules the stated one. */
static const char *const bert_model_types[] = {"bert",          "convbert",   "distilbert",  "electra", "ernie",
                                               "megatron-bert", "nomic_bert", "squeezebert", NULL};

enum { BERT_LONGEST_WORD = 100 };

typedef struct {
  bd_tokenizer *tokenizer;
  bd_arena *arena;
  bd_tokenizer_files files;
  bd_text vocabulary_lines; /* if there is no tokenizer.json */
  bool bert_class;
  bd_wordpiece_source wordpiece;
} loader;

static bool is_one_of(const char *name, const char *const *names) {
  for (; *names; names++) {
    const size_t size = strlen(*names);
    if (strncmp(name, *names, size) == 0 && (!name[size] || strcmp(name + size, "Fast") == 0)) return true;
  }
  return false;
}

static bd_status error_in(const char *place, bd_status status) {
  return status == BD_OK ? BD_OK : bd_fail(status, "%s: %s", place, bd_error());
}

static bd_status choose_class(loader *l) {
  bd_settings *source = &l->files.config, *model = &l->files.model_config;
  const char *class = bd_settings_string(source, "tokenizer_class", NULL);
  BD_CHECK(source->status);
  if (!class) {
    source = model;
    class = bd_settings_string(source, "tokenizer_class", NULL);
  }
  const char *model_type = bd_settings_string(model, "model_type", NULL);
  BD_CHECK(model->status);

  l->bert_class = class ? is_one_of(class, bert_classes) : model_type || !l->files.tokenizer.root;
  if (class && !l->bert_class) {
    if (!is_one_of(class, generic_classes)) bd_settings_fail(source, "tokenizer_class %s is not supported", class);
    if (!l->files.tokenizer.root) bd_settings_fail(source, "tokenizer_class %s needs a tokenizer.json", class);
    BD_CHECK(source->status);
  }
  if (model_type && !is_one_of(model_type, bert_model_types))
    bd_settings_fail(model, "the tokenizer of model_type %s is not supported", model_type);
  return model->status;
}

static bd_status refuse_unsupported_config(bd_settings *config) {
  if (bd_settings_flag(config, "split_special_tokens", false))
    bd_settings_fail(config, "split_special_tokens is not supported");
  const bd_json *code = bd_json_member(config->root, "auto_map");
  if (code && (code->type == BD_JSON_ARRAY || bd_json_member(code, "AutoTokenizer")))
    bd_settings_fail(config, "auto_map asks for a tokenizer in the model's own code, which is not supported");
  bd_settings_expect(config, "truncation_side", "right");
  return config->status;
}

static void read_normalizer(bd_settings *settings, const char *lowercase, const char *pad, bd_normalizer *out) {
  *out = (bd_normalizer){.clean_text = true, .pad_ideographs = true, .lowercase = true};
  bd_settings_update_flag(settings, lowercase, &out->lowercase);
  bd_settings_update_flag(settings, pad, &out->pad_ideographs);
  out->strip_accents = out->lowercase;
  bd_settings_update_flag(settings, "strip_accents", &out->strip_accents);
}

static bd_status read_bert_class(loader *l) {
  read_normalizer(&l->files.config, "do_lower_case", "tokenize_chinese_chars", &l->tokenizer->normalizer);
  BD_CHECK(l->files.config.status);
  l->wordpiece.prefix = (bd_text){"##", 2};
  l->wordpiece.longest_word = BERT_LONGEST_WORD;
  BD_CHECK(bd_role_read(&l->files, true, BD_UNK, &l->wordpiece.unknown));
  return l->wordpiece.unknown.data ? BD_OK : bd_fail(BD_ERR_MODEL, "BertTokenizer needs an unk_token");
}

static bd_settings enter_stage(bd_settings *file, const char *key, const char *supported) {
  bd_settings stage = bd_settings_enter(file, key);
  if (stage.root) bd_settings_require(&stage, "type", BD_JSON_STRING);
  bd_settings_expect(&stage, "type", supported);
  return stage;
}

static void read_generic_class(loader *l, bd_settings *file) {
  bd_settings stage = enter_stage(file, "normalizer", "BertNormalizer");
  if (stage.root) read_normalizer(&stage, "lowercase", "handle_chinese_chars", &l->tokenizer->normalizer);
  bd_settings_update_flag(&stage, "clean_text", &l->tokenizer->normalizer.clean_text);
  bd_settings_leave(file, &stage);

  bd_settings_require(file, "pre_tokenizer", BD_JSON_OBJECT);
  stage = enter_stage(file, "pre_tokenizer", "BertPreTokenizer");
  bd_settings_leave(file, &stage);

  stage = bd_settings_enter(file, "post_processor");
  l->tokenizer->template = bd_template_read(&stage);
  bd_settings_leave(file, &stage);

  stage = bd_settings_enter(file, "model");
  l->wordpiece.unknown = bd_settings_require(&stage, "unk_token", BD_JSON_STRING)->string;
  l->wordpiece.prefix = bd_settings_require(&stage, "continuing_subword_prefix", BD_JSON_STRING)->string;
  const double longest = bd_settings_require(&stage, "max_input_chars_per_word", BD_JSON_NUMBER)->number;
  if (longest >= 0)
    l->wordpiece.longest_word = longest < INT32_MAX ? (size_t)longest : INT32_MAX;
  else
    bd_settings_fail(&stage, "max_input_chars_per_word is %g", longest);
  bd_settings_leave(file, &stage);
}

/* Older files do not state the model's type. */
static const bd_json *wordpiece_vocabulary(bd_settings *file) {
  bd_settings_require(file, "model", BD_JSON_OBJECT);
  bd_settings model = bd_settings_enter(file, "model");
  bd_settings_expect(&model, "type", "WordPiece");
  const bd_json *vocabulary = bd_json_member(model.root, "vocab");
  if (bd_json_member(model.root, "merges")) bd_settings_fail(&model, "BPE is not supported, only WordPiece");
  if (vocabulary && vocabulary->type == BD_JSON_ARRAY)
    bd_settings_fail(&model, "Unigram is not supported, only WordPiece");
  vocabulary = bd_settings_require(&model, "vocab", BD_JSON_OBJECT);
  bd_settings_leave(file, &model);
  return vocabulary;
}

static bd_status read_tokenizer_json(loader *l) {
  bd_settings *file = &l->files.tokenizer;
  const bd_json *vocabulary = wordpiece_vocabulary(file);
  bd_token *token;
  BD_CHECK(BD_NEW(l->arena, token, vocabulary->count));
  l->wordpiece.tokens = token;
  l->wordpiece.count = vocabulary->count;
  BD_JSON_EACH (member, vocabulary)
    *token++ = (bd_token){member->key, bd_settings_as_id(file, member->key.data, member)};
  /* Of the stored truncation only the side counts, as the default for the config's. */
  if (!bd_json_member(l->files.config.root, "truncation_side")) {
    bd_settings truncation = bd_settings_enter(file, "truncation");
    bd_settings_expect(&truncation, "direction", "Right");
    bd_settings_leave(file, &truncation);
  }
  if (!l->bert_class) read_generic_class(l, file);
  return file->status;
}

static bd_status read_vocabulary_lines(loader *l) {
  const bd_text text = l->vocabulary_lines;
  if (bd_utf8_check(text) != BD_OK) return BD_ERR_MODEL;
  size_t most_lines = 1;
  for (size_t i = 0; i < text.size; i++) most_lines += text.data[i] == '\n';
  bd_token *tokens;
  BD_CHECK(BD_NEW(l->arena, tokens, most_lines));
  int32_t count = 0;
  for (size_t at = 0; at < text.size; count++) {
    const char *newline = memchr(text.data + at, '\n', text.size - at);
    const bd_text line = {text.data + at, (newline ? (size_t)(newline - text.data) : text.size) - at};
    tokens[count] = (bd_token){{line.data, bd_skip_spaces_back(line, line.size)}, count};
    at += line.size + 1;
  }
  l->wordpiece.tokens = tokens;
  l->wordpiece.count = count;
  return BD_OK;
}

static bd_status index_spellings(const loader *l, bd_added_list added) {
  bd_tokenizer *t = l->tokenizer;
  const bd_token *tokens = l->wordpiece.tokens;
  for (size_t i = 0; i < l->wordpiece.count; i++) t->size = bd_max(t->size, tokens[i].id + 1);
  for (size_t i = 0; i < added.count; i++) t->size = bd_max(t->size, added.tokens[i].id + 1);
  for (int i = 0; i < t->template.count; i++) t->size = bd_max(t->size, t->template.ids[i] + 1);
  BD_CHECK(BD_NEW(l->arena, t->spellings, t->size));
  for (size_t i = 0; i < l->wordpiece.count; i++) t->spellings[tokens[i].id] = tokens[i].spelling;
  for (size_t i = 0; i < added.count; i++) t->spellings[added.tokens[i].id] = added.tokens[i].content;
  return BD_OK;
}

static bd_status build(loader *l) {
  bd_tokenizer *t = l->tokenizer;
  BD_CHECK(choose_class(l));
  BD_CHECK(refuse_unsupported_config(&l->files.config));
  if (l->bert_class) BD_CHECK(read_bert_class(l));
  const char *source = l->files.tokenizer.root ? "tokenizer.json" : "vocab.txt";
  BD_CHECK(l->files.tokenizer.root ? read_tokenizer_json(l) : error_in(source, read_vocabulary_lines(l)));
  BD_CHECK(error_in(source, bd_wordpiece_init(&t->model, l->arena, &l->wordpiece)));

  bd_added_list added;
  int32_t role_ids[BD_ROLE_COUNT];
  BD_CHECK(bd_added_read(&l->files, l->bert_class, &t->model.tokens, l->arena, &added, role_ids));
  t->mask_id = role_ids[BD_MASK];
  if (l->bert_class) {
    if (role_ids[BD_CLS] < 0 || role_ids[BD_SEP] < 0)
      return bd_fail(BD_ERR_MODEL, "BertTokenizer needs a cls_token and a sep_token");
    t->template = bd_template_between(role_ids[BD_CLS], role_ids[BD_SEP]);
  }
  BD_CHECK(bd_added_init(&t->raw_tokens, l->arena, added, NULL));
  for (size_t lower = 0; lower < BD_COUNT(t->normalized_tokens); lower++) {
    bd_normalizer normalizer = t->normalizer;
    normalizer.lowercase_first = lower;
    BD_CHECK(bd_added_init(&t->normalized_tokens[lower], l->arena, added, &normalizer));
  }
  return index_spellings(l, added);
}

static bd_status read_if_present(loader *l, const char *folder, const char *name, bd_settings *out) {
  bd_path path;
  BD_CHECK(bd_path_printf(path, "%s/%s", folder, name));
  const bd_status status = bd_settings_read(l->arena, bd_file_exists(path) ? path : NULL, out);
  out->path = name; /* Later errors get the folder from load_folder. */
  return status;
}

static bd_status load_folder(loader *l, const char *folder) {
  BD_CHECK(read_if_present(l, folder, "config.json", &l->files.model_config));
  BD_CHECK(read_if_present(l, folder, "tokenizer_config.json", &l->files.config));
  BD_CHECK(read_if_present(l, folder, "tokenizer.json", &l->files.tokenizer));
  if (!bd_json_member(l->files.config.root, "added_tokens_decoder")) { /* which stands in for these older files */
    BD_CHECK(read_if_present(l, folder, "special_tokens_map.json", &l->files.special_tokens_map));
    BD_CHECK(read_if_present(l, folder, "added_tokens.json", &l->files.added_tokens));
  }
  if (!l->files.tokenizer.root) {
    bd_path path;
    BD_CHECK(bd_path_printf(path, "%s/vocab.txt", folder));
    if (!bd_file_exists(path)) return bd_fail(BD_ERR_MODEL, "%s has neither tokenizer.json nor vocab.txt", folder);
    BD_CHECK(bd_file_read(l->arena, path, &l->vocabulary_lines));
  }
  return error_in(folder, build(l));
}

static bd_status load_lines(loader *l, bd_text lines) {
  char *copy;
  BD_CHECK(BD_NEW(l->arena, copy, lines.size + 1));
  l->vocabulary_lines = (bd_text){lines.size ? memcpy(copy, lines.data, lines.size) : copy, lines.size};
  return build(l);
}

/* From `folder`, or if that is NULL from `lines`. */
static bd_status load(const char *folder, bd_text lines, bd_tokenizer **out) {
  *out = NULL;
  bd_unicode_prepare();
  bd_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
  if (!tokenizer) return bd_fail(BD_ERR_MEMORY, "out of memory for a tokenizer");
  loader l = {.tokenizer = tokenizer, .arena = &tokenizer->arena};
  const bd_status status = folder ? load_folder(&l, folder) : load_lines(&l, lines);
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
