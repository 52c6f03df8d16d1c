/* Builds a tokenizer as transformers' AutoTokenizer does. Its BertTokenizer class takes only the vocabulary and the
 * added tokens from tokenizer.json, and the rest from tokenizer_config.json. Its generic class obeys tokenizer.json. */
#include <stdlib.h>

#include "base/file.h"
#include "text/fields.h"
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

static bd_status choose_class(loader *l) {
  const bd_json *class, *model_type;
  const char *file = "tokenizer_config.json";
  BD_CHECK(bd_error_in(file, bd_field(l->files.config, "tokenizer_class", BD_JSON_STRING, &class)));
  if (!class) {
    file = "config.json";
    BD_CHECK(bd_error_in(file, bd_field(l->files.model_config, "tokenizer_class", BD_JSON_STRING, &class)));
  }
  BD_CHECK(bd_error_in("config.json", bd_field(l->files.model_config, "model_type", BD_JSON_STRING, &model_type)));

  l->bert_class = class ? is_one_of(class->string.data, bert_classes) : model_type || !l->files.tokenizer;
  if (class && !l->bert_class && !is_one_of(class->string.data, generic_classes))
    return bd_fail(BD_ERR_MODEL, "%s: tokenizer_class %s is not supported", file, class->string.data);
  if (class && !l->bert_class && !l->files.tokenizer)
    return bd_fail(BD_ERR_MODEL, "%s: tokenizer_class %s needs a tokenizer.json", file, class->string.data);
  if (model_type && !is_one_of(model_type->string.data, bert_model_types))
    return bd_fail(BD_ERR_MODEL, "config.json: the tokenizer of model_type %s is not supported",
                   model_type->string.data);
  return BD_OK;
}

/* Refuses any value of a string but `supported`. */
static bd_status expect(const bd_json *object, const char *key, const char *supported) {
  const bd_json *value;
  BD_CHECK(bd_field(object, key, BD_JSON_STRING, &value));
  if (!value || strcmp(value->string.data, supported) == 0) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s %s is not supported, only %s", key, value->string.data, supported);
}

static bd_status refuse_unsupported_config(const bd_json *config) {
  bool split_special_tokens = false;
  BD_CHECK(bd_field_flag(config, "split_special_tokens", &split_special_tokens));
  if (split_special_tokens) return bd_fail(BD_ERR_MODEL, "split_special_tokens is not supported");
  const bd_json *code = bd_json_member(config, "auto_map");
  if (code && (code->type == BD_JSON_ARRAY || bd_json_member(code, "AutoTokenizer")))
    return bd_fail(BD_ERR_MODEL, "auto_map asks for a tokenizer in the model's own code, which is not supported");
  return expect(config, "truncation_side", "right");
}

static bd_status read_normalizer(const bd_json *settings, const char *lowercase, const char *pad, bd_normalizer *out) {
  *out = (bd_normalizer){.clean_text = true, .pad_ideographs = true, .lowercase = true};
  BD_CHECK(bd_field_flag(settings, lowercase, &out->lowercase));
  BD_CHECK(bd_field_flag(settings, pad, &out->pad_ideographs));
  out->strip_accents = out->lowercase;
  return bd_field_flag(settings, "strip_accents", &out->strip_accents);
}

static bd_status read_bert_class(loader *l) {
  BD_CHECK(bd_error_in("tokenizer_config.json", read_normalizer(l->files.config, "do_lower_case",
                                                                "tokenize_chinese_chars", &l->tokenizer->normalizer)));
  l->wordpiece.prefix = (bd_text){"##", 2};
  l->wordpiece.longest_word = BERT_LONGEST_WORD;
  BD_CHECK(bd_role_read(&l->files, true, BD_UNK, &l->wordpiece.unknown));
  return l->wordpiece.unknown.data ? BD_OK : bd_fail(BD_ERR_MODEL, "BertTokenizer needs an unk_token");
}

static bd_status expect_stage(const bd_json *stage, const char *supported) {
  const bd_json *type;
  BD_CHECK(bd_error_in(stage->key.data, bd_field_required(stage, "type", BD_JSON_STRING, &type)));
  return bd_error_in(stage->key.data, expect(stage, "type", supported));
}

static bd_status read_generic_class(loader *l) {
  const bd_json *root = l->files.tokenizer, *model = bd_json_member(root, "model"), *stage, *value;
  BD_CHECK(bd_field(root, "normalizer", BD_JSON_OBJECT, &stage));
  if (stage) {
    BD_CHECK(expect_stage(stage, "BertNormalizer"));
    BD_CHECK(read_normalizer(stage, "lowercase", "handle_chinese_chars", &l->tokenizer->normalizer));
    BD_CHECK(bd_field_flag(stage, "clean_text", &l->tokenizer->normalizer.clean_text));
  }
  BD_CHECK(bd_field_required(root, "pre_tokenizer", BD_JSON_OBJECT, &stage));
  BD_CHECK(expect_stage(stage, "BertPreTokenizer"));
  BD_CHECK(bd_field(root, "post_processor", BD_JSON_OBJECT, &stage));
  BD_CHECK(bd_error_in("post_processor", bd_template_read(stage, &l->tokenizer->template)));

  BD_CHECK(bd_field_required(model, "unk_token", BD_JSON_STRING, &value));
  l->wordpiece.unknown = value->string;
  BD_CHECK(bd_field_required(model, "continuing_subword_prefix", BD_JSON_STRING, &value));
  l->wordpiece.prefix = value->string;
  BD_CHECK(bd_field_required(model, "max_input_chars_per_word", BD_JSON_NUMBER, &value));
  if (!(value->number >= 0)) return bd_fail(BD_ERR_MODEL, "max_input_chars_per_word is %g", value->number);
  l->wordpiece.longest_word = value->number < INT32_MAX ? (size_t)value->number : INT32_MAX;
  return BD_OK;
}

/* Older files do not state the model's type. */
static bd_status expect_wordpiece(const bd_json *model) {
  BD_CHECK(expect(model, "type", "WordPiece"));
  const bd_json *vocabulary = bd_json_member(model, "vocab");
  if (bd_json_member(model, "merges")) return bd_fail(BD_ERR_MODEL, "BPE is not supported, only WordPiece");
  if (vocabulary && vocabulary->type == BD_JSON_ARRAY)
    return bd_fail(BD_ERR_MODEL, "Unigram is not supported, only WordPiece");
  return BD_OK;
}

static bd_status read_tokenizer_json(loader *l) {
  const bd_json *model, *vocabulary;
  BD_CHECK(bd_field_required(l->files.tokenizer, "model", BD_JSON_OBJECT, &model));
  BD_CHECK(bd_error_in("model", expect_wordpiece(model)));
  BD_CHECK(bd_error_in("model", bd_field_required(model, "vocab", BD_JSON_OBJECT, &vocabulary)));
  bd_token *token;
  BD_CHECK(BD_NEW(l->arena, token, vocabulary->count));
  l->wordpiece.tokens = token;
  l->wordpiece.count = vocabulary->count;
  BD_JSON_EACH (member, vocabulary) {
    token->spelling = member->key;
    BD_CHECK(bd_field_id(member, member->key.data, &token++->id));
  }
  /* Of the stored truncation only the side counts, as the default for the config's. */
  if (!bd_json_member(l->files.config, "truncation_side"))
    BD_CHECK(bd_error_in("truncation", expect(bd_json_member(l->files.tokenizer, "truncation"), "direction", "Right")));
  return l->bert_class ? BD_OK : read_generic_class(l);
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
  BD_CHECK(bd_error_in("tokenizer_config.json", refuse_unsupported_config(l->files.config)));
  if (l->bert_class) BD_CHECK(read_bert_class(l));
  const char *source = l->files.tokenizer ? "tokenizer.json" : "vocab.txt";
  BD_CHECK(bd_error_in(source, l->files.tokenizer ? read_tokenizer_json(l) : read_vocabulary_lines(l)));
  BD_CHECK(bd_error_in(source, bd_wordpiece_init(&t->model, l->arena, &l->wordpiece)));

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

static bd_status read_json_if_present(loader *l, const char *folder, const char *name, const bd_json **root) {
  const char *path;
  BD_CHECK(bd_arena_printf(l->arena, &path, "%s/%s", folder, name));
  if (!bd_file_exists(path)) return BD_OK;
  const bd_status status = bd_json_read(l->arena, path, root);
  if (status != BD_OK) return status == BD_ERR_INPUT ? BD_ERR_MODEL : status;
  if ((*root)->type == BD_JSON_OBJECT) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s holds %s, not an object", path, bd_json_type_name((*root)->type));
}

static bd_status load_folder(loader *l, const char *folder) {
  BD_CHECK(read_json_if_present(l, folder, "config.json", &l->files.model_config));
  BD_CHECK(read_json_if_present(l, folder, "tokenizer_config.json", &l->files.config));
  BD_CHECK(read_json_if_present(l, folder, "tokenizer.json", &l->files.tokenizer));
  if (!bd_json_member(l->files.config, "added_tokens_decoder")) { /* which stands in for these older files */
    BD_CHECK(read_json_if_present(l, folder, "special_tokens_map.json", &l->files.special_tokens_map));
    BD_CHECK(read_json_if_present(l, folder, "added_tokens.json", &l->files.added_tokens));
  }
  if (!l->files.tokenizer) {
    const char *path;
    BD_CHECK(bd_arena_printf(l->arena, &path, "%s/vocab.txt", folder));
    if (!bd_file_exists(path)) return bd_fail(BD_ERR_MODEL, "%s has neither tokenizer.json nor vocab.txt", folder);
    BD_CHECK(bd_file_read(l->arena, path, &l->vocabulary_lines));
  }
  return bd_error_in(folder, build(l));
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
