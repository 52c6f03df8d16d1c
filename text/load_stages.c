#include "text/load_stages.h"

#include "text/stage.h"

static void read_bert_normalizer(bd_settings *settings, const char *lowercase, const char *pad, bd_normalizer *out) {
  out->clean_text = out->pad_ideographs = out->lowercase = true;
  bd_settings_update_flag(settings, lowercase, &out->lowercase);
  bd_settings_update_flag(settings, pad, &out->pad_ideographs);
  out->strip_accents = out->lowercase;
  bd_settings_update_flag(settings, "strip_accents", &out->strip_accents);
}

static void read_character_map(bd_tokenizer *t, bd_settings *step) {
  const bd_text base64 = bd_settings_require(step, "precompiled_charsmap", BD_JSON_STRING)->string;
  if (step->status != BD_OK) return;
  bd_character_map *map;
  step->status = BD_NEW(&t->arena, map, 1);
  if (step->status == BD_OK) step->status = bd_character_map_init(map, &t->arena, base64);
  t->normalizer.map = map;
}

static void expect_string(bd_settings *step, const char *key, const char *only) {
  bd_settings_require(step, key, BD_JSON_STRING);
  bd_settings_expect(step, key, only);
}

static void expect_pattern(bd_settings *step, const char *only) {
  bd_settings_require(step, "pattern", BD_JSON_OBJECT);
  bd_settings pattern = bd_settings_enter(step, "pattern");
  bd_settings_refuse(&pattern, "String");
  expect_string(&pattern, "Regex", only);
  bd_settings_leave(step, &pattern);
}

typedef struct {
  bd_tokenizer *tokenizer;
  const bd_choice *last; /* the type of the previous step, or NULL */
  bool has_fixed_step;   /* a normaliser other than Lowercase */
} reader;

/* Each of `types` has its place as its value. */
static int next_step(reader *r, bd_settings *step, const bd_choice *types, bool may_follow) {
  const bd_choice *type = &types[bd_stage_type(step, types)];
  if (r->last && !may_follow) bd_settings_fail(step, "%s after %s is not supported", type->name, r->last->name);
  r->last = type;
  return type->value;
}

static void read_normalizer(void *context, bd_settings *step) {
  enum { BERT, NFC, PRECOMPILED, LOWERCASE, REPLACE };
  static const bd_choice types[] = {{"BertNormalizer", BERT}, {"NFC", NFC},         {"Precompiled", PRECOMPILED},
                                    {"Lowercase", LOWERCASE}, {"Replace", REPLACE}, {0}};
  reader *r = context;
  bd_normalizer *normalizer = &r->tokenizer->normalizer;
  const bool may_end = bd_stage_is(step->root, "Replace") || bd_stage_is(step->root, "Lowercase");
  const bool may_follow = may_end || !r->has_fixed_step;
  r->has_fixed_step |= !bd_stage_is(step->root, "Lowercase");
  switch (next_step(r, step, types, may_follow)) {
    case BERT:
      read_bert_normalizer(step, "lowercase", "handle_chinese_chars", normalizer);
      bd_settings_update_flag(step, "clean_text", &normalizer->clean_text);
      break;
    case LOWERCASE:
      normalizer->lowercase_first |= !r->has_fixed_step;
      normalizer->lowercase_last |= r->has_fixed_step;
      break;
    case NFC: normalizer->composes = true; break;
    case PRECOMPILED: read_character_map(r->tokenizer, step); break;
    default:
      expect_pattern(step, " {2,}");
      expect_string(step, "content", " ");
      normalizer->collapses_spaces = true;
  }
}

/* Gives whether it adds a prefix. */
static bool read_metaspace(bd_settings *step) {
  static const bd_choice schemes[] = {{"always", true}, {"never", false}, {0}};
  expect_string(step, "replacement", BD_METASPACE);
  const bool always =
      bd_settings_choose(step, "prepend_scheme", bd_settings_string(step, "prepend_scheme", "always"), schemes);
  bool adds_prefix = true;
  bd_settings_update_flag(step, "add_prefix_space", &adds_prefix);
  return always && adds_prefix;
}

enum { BERT_SPLIT, BYTE_LEVEL, METASPACE, PATTERN_SPLIT, WHITESPACE_SPLIT }; /* The last two need another step. */

static void read_pre_tokenizer(void *context, bd_settings *step) {
  static const bd_choice types[] = {{"BertPreTokenizer", BERT_SPLIT},
                                    {"ByteLevel", BYTE_LEVEL},
                                    {"Metaspace", METASPACE},
                                    {"Split", PATTERN_SPLIT},
                                    {"WhitespaceSplit", WHITESPACE_SPLIT},
                                    {0}};
  reader *r = context;
  bd_splitter *splitter = &r->tokenizer->splitter;
  const bool after_pattern = r->last == &types[PATTERN_SPLIT], after_spaces = r->last == &types[WHITESPACE_SPLIT];
  const bool may_follow =
      (after_pattern && bd_stage_is(step->root, "ByteLevel")) || (after_spaces && bd_stage_is(step->root, "Metaspace"));
  switch (next_step(r, step, types, may_follow)) {
    case PATTERN_SPLIT:
      expect_pattern(step, bd_qwen2_pattern);
      expect_string(step, "behavior", "Isolated");
      bd_settings_refuse(step, "invert");
      break;
    case BYTE_LEVEL:
      if (bd_settings_flag(step, "use_regex", true) == after_pattern)
        bd_settings_fail(step, "ByteLevel is supported with use_regex or after Split, not with both or neither");
      *splitter = (bd_splitter){after_pattern ? BD_SPLIT_QWEN2 : BD_SPLIT_GPT2,
                                .adds_prefix = bd_settings_flag(step, "add_prefix_space", true)};
      break;
    case METASPACE: {
      bool splits = true;
      bd_settings_update_flag(step, "split", &splits);
      if (!splits) bd_settings_fail(step, "Metaspace without split is not supported");
      *splitter = (bd_splitter){BD_SPLIT_METASPACE, read_metaspace(step), after_spaces};
      break;
    }
    default: break;
  }
}

static void read_decoder(void *context, bd_settings *step) {
  static const bd_choice types[] = {
      {"WordPiece", BD_DECODE_PLAIN}, {"ByteLevel", BD_DECODE_BYTES}, {"Metaspace", BD_DECODE_METASPACE}, {0}};
  reader *r = context;
  bd_decoder *decoder = &r->tokenizer->decoder;
  decoder->kind = next_step(r, step, types, false);
  decoder->tidies_pieces = decoder->kind == BD_DECODE_PLAIN && bd_settings_flag(step, "cleanup", true);
  decoder->drops_metaspace = decoder->kind == BD_DECODE_METASPACE && read_metaspace(step);
}

static void read_stored_stages(bd_tokenizer *t, bd_settings *file) {
  bd_stage_visit(file, "normalizer", "normalizers", read_normalizer, &(reader){.tokenizer = t});
  reader r = {.tokenizer = t};
  bd_stage_visit(file, "pre_tokenizer", "pretokenizers", read_pre_tokenizer, &r);
  if (!r.last)
    bd_settings_fail(file, "pre_tokenizer is missing");
  else if (r.last->value >= PATTERN_SPLIT)
    bd_settings_fail(file, "a pre_tokenizer that ends with %s is not supported", r.last->name);
  bd_stage_visit(file, "decoder", "decoders", read_decoder, &(reader){.tokenizer = t});
}

static void read_first_character_map(void *context, bd_settings *step) {
  bd_tokenizer *t = context;
  if (!t->normalizer.map && bd_stage_is(step->root, "Precompiled")) read_character_map(t, step);
}

static void build_stages(bd_tokenizer *t, bd_tokenizer_files *files, const bd_tokenizer_class *class) {
  bd_settings *config = &files->config;
  t->splitter.kind = class->split;
  if (class->split == BD_SPLIT_BERT) {
    read_bert_normalizer(config, "do_lower_case", "tokenize_chinese_chars", &t->normalizer);
    t->decoder.tidies_pieces = true;
  } else if (class->split == BD_SPLIT_METASPACE) {
    bd_stage_visit(&files->tokenizer, "normalizer", "normalizers", read_first_character_map, t);
    t->splitter.drops_spaces = true;
    t->splitter.adds_prefix = class->id == BD_CLASS_T5 || bd_settings_flag(config, "add_prefix_space", true);
    t->decoder = (bd_decoder){BD_DECODE_METASPACE, .drops_metaspace = t->splitter.adds_prefix};
  } else {
    t->normalizer.composes = class->id == BD_CLASS_QWEN2;
    t->splitter.adds_prefix = bd_settings_flag(config, "add_prefix_space", false);
    t->decoder.kind = BD_DECODE_BYTES;
  }
}

bd_status bd_stages_read(bd_tokenizer *t, bd_tokenizer_files *files, const bd_tokenizer_class *class) {
  if (class->id == BD_CLASS_GENERIC)
    read_stored_stages(t, &files->tokenizer);
  else
    build_stages(t, files, class);
  BD_CHECK(files->tokenizer.status);
  const bool is_bpe = t->splitter.kind == BD_SPLIT_GPT2 || t->splitter.kind == BD_SPLIT_QWEN2;
  const char *const insistence = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
  t->decoder.tidies_text = bd_settings_flag(&files->config, "clean_up_tokenization_spaces", false) &&
                           (!is_bpe || bd_settings_flag(&files->config, insistence, false));
  return files->config.status;
}
