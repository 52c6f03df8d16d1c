/* The interface's own promises, and refusals. test_tokenizer_reference.py compares ids with transformers. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit.h"
#include "text/tokenizer.h"

#define TEXT(literal) \
  { literal, sizeof(literal) - 1 }

enum { UNK = 1, CLS, SEP, MASK, TEA, POT, POT_PIECE, VOCABULARY_SIZE, MOST_IDS = 8 };
static const char vocabulary[] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ntea\r\npot\n##pot\n";

typedef struct {
  bd_tokenizer *tokenizer;
  bd_buffer scratch;
  int32_t ids[MOST_IDS];
  int count;
  bool truncated;
} fixture;

static int set_up(void **state) {
  static fixture f;
  *state = &f;
  return bd_tokenizer_from_vocabulary((bd_text)TEXT(vocabulary), &f.tokenizer);
}

static int tear_down(void **state) {
  fixture *f = *state;
  bd_tokenizer_close(f->tokenizer);
  bd_buffer_free(&f->scratch);
  return 0;
}

static bd_status tokenize(fixture *f, bd_text text, int limit) {
  return bd_tokenize(f->tokenizer, text, &f->scratch, f->ids, limit, &f->count, &f->truncated);
}

TEST(ids_stay_within_the_limit) {
  static const struct {
    const char *name;
    bd_text text;
    int limit, count;
    int32_t ids[MOST_IDS];
    bool truncated;
  } cases[] = {
      {"no text", {NULL, 0}, 2, 2, {CLS, SEP}, false},
      {"no room", TEXT("tea"), 2, 2, {CLS, SEP}, true},
      {"exact fit", TEXT("Tea pot \n"), 4, 4, {CLS, TEA, POT, SEP}, false},
      {"cut inside a word", TEXT("teapot"), 3, 3, {CLS, TEA, SEP}, true},
      {"a word that fails past the limit", TEXT("teapotpotz"), 3, 3, {CLS, UNK, SEP}, false},
      {"cut at an added token", TEXT("tea[MASK]"), 3, 3, {CLS, TEA, SEP}, true},
      {"NUL does not end the text", TEXT("tea\0pot"), 7, 4, {CLS, TEA, POT_PIECE, SEP}, false},
  };
  fixture *f = *state;
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    f->ids[cases[i].limit] = -1;
    assert_ok(tokenize(f, cases[i].text, cases[i].limit));
    if (f->count != cases[i].count || f->truncated != cases[i].truncated || f->ids[cases[i].limit] != -1 ||
        memcmp(f->ids, cases[i].ids, f->count * sizeof *f->ids) != 0)
      FAIL("%s: got %d ids, truncated %d", cases[i].name, f->count, f->truncated);
  }
  assert_fails(tokenize(f, (bd_text)TEXT("tea"), 1), "no room for the 2 special");
}

TEST(a_pair_is_laid_out_as_its_frame_says) {
  static const int32_t want_ids[] = {CLS, TEA, SEP, POT, POT, SEP}, want_types[] = {0, 0, 0, 1, 1, 1};
  static const bd_text first = TEXT("tea tea"), second = TEXT("pot pot"), broken = TEXT("\xff");
  fixture *f = *state;
  int32_t types[MOST_IDS];
  assert_ok(bd_tokenize_pair(f->tokenizer, first, second, &f->scratch, f->ids, types, 6, &f->count, &f->truncated));
  assert_true(f->count == 6 && f->truncated);
  assert_memory_equal(f->ids, want_ids, sizeof want_ids);
  assert_memory_equal(types, want_types, sizeof want_types);
  assert_fails(bd_tokenize_pair(f->tokenizer, first, second, &f->scratch, f->ids, types, 2, &f->count, &f->truncated),
               "no room for the 3 special");
  assert_fails(bd_tokenize_pair(f->tokenizer, first, broken, &f->scratch, f->ids, types, 3, &f->count, &f->truncated),
               "0xFF at offset 0");

  const bd_frame *pair = bd_tokenizer_frame(f->tokenizer, true), *single = bd_tokenizer_frame(f->tokenizer, false);
  assert_true(pair->between.count == 1 && *pair->between.ids == SEP && *pair->after.types == 1 &&
              pair->second_type == 1);
  assert_true(single->before.count == 1 && single->between.count == 0 && single->after.count == 1);
}

TEST(bad_utf8_is_placed_even_past_the_limit) {
  static const struct {
    const char *name;
    bd_text text;
    const char *words;
  } cases[] = {
      {"0xFF", TEXT("\xff"), "0xFF at offset 0"},
      {"stray continuation", TEXT("é\x80"), "0x80 at offset 2"},
      {"cut short", TEXT("tea\xe6\x9d"), "0xE6 at offset 3"},
      {"overlong", TEXT("a\xc0\xaf"), "0xC0 at offset 1"},
      {"surrogate", TEXT("\0\xed\xa0\xbd"), "0xED at offset 1"},
      {"past U+10FFFF", TEXT("\xf4\x90\x80\x80"), "0xF4 at offset 0"},
      {"in what is dropped", TEXT("tea tea tea tea tea tea tea tea tea tea tea tea tea tea tea \xfe"), "offset 60"},
  };
  for (size_t i = 0; i < BD_COUNT(cases); i++)
    if (tokenize(*state, cases[i].text, 3) != BD_ERR_INPUT || !strstr(bd_error(), cases[i].words))
      FAIL("%s: %s", cases[i].name, bd_error());
}

TEST(dropped_text_is_not_normalized) {
  static const char *const units[] = {"tea ", "東", "한글 ", "é.", "[SEP]"};
  fixture *f = *state;
  for (size_t i = 0; i < BD_COUNT(units); i++) {
    bd_buffer text = {0};
    while (text.size < 1000000) bd_buffer_append(&text, units[i], strlen(units[i]));
    assert_ok(tokenize(f, (bd_text){text.data, text.size}, MOST_IDS));
    bd_buffer_free(&text);
    if (!f->truncated || f->scratch.capacity > 4096) FAIL("%s: used %zu bytes", units[i], f->scratch.capacity);
  }
}

TEST(spans_are_appended) {
  static const bd_span want[] = {{TEA, 1, 5, 0}, {POT_PIECE, 5, 8, 0}, {MASK, 8, 14, 1}, {UNK, 0, 10, 0}};
  static const bd_text texts[] = {TEXT("\u3000Té\0apot[MASK]"), {NULL, 0}, TEXT("teapotpotz")};
  fixture *f = *state;
  bd_buffer spans = {0};
  for (size_t i = 0; i < BD_COUNT(texts); i++)
    assert_ok(bd_tokenize_spans(f->tokenizer, texts[i], &f->scratch, &spans));
  assert_fails(bd_tokenize_spans(f->tokenizer, (bd_text)TEXT("tea\xff"), &f->scratch, &spans), "0xFF at offset 3");
  assert_int_equal(spans.size, sizeof want);
  assert_memory_equal(spans.data, want, sizeof want);
  bd_buffer_free(&spans);
}

TEST(the_vocabulary_is_described) {
  const bd_tokenizer *tokenizer = ((fixture *)*state)->tokenizer;
  assert_int_equal(bd_tokenizer_size(tokenizer), VOCABULARY_SIZE);
  assert_int_equal(bd_tokenizer_mask_id(tokenizer), MASK);
  static const struct {
    int32_t id;
    bd_text spelling;
  } cases[] = {{TEA, TEXT("tea")}, {POT_PIECE, TEXT("##pot")}, {-1, TEXT("")}, {VOCABULARY_SIZE, TEXT("")}};
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    const bd_text got = bd_tokenizer_token(tokenizer, cases[i].id);
    if (got.size != cases[i].spelling.size || memcmp(got.data, cases[i].spelling.data, got.size) != 0)
      FAIL("id %d is spelt %.*s", cases[i].id, (int)got.size, got.data);
  }
}

/* Writes ' as ", which keeps the JSON below readable. */
static void write_file(const char *name, const char *content) {
  FILE *file = fopen(name, "w");
  if (!file) FAIL("cannot write %s", name);
  for (; *content; content++) fputc(*content == '\'' ? '"' : *content, file);
  fclose(file);
}

#define MODEL \
  "'model':{'vocab':{'[UNK]':0},'unk_token':'[UNK]','continuing_subword_prefix':'##','max_input_chars_per_word':9}"
#define SPLIT "'pre_tokenizer':{'type':'BertPreTokenizer'}"
#define STAGES MODEL "," SPLIT
#define SINGLE(pieces) "{" STAGES ",'post_processor':{'type':'TemplateProcessing','single':[" pieces "]}}"
#define BPE(members) "{'pre_tokenizer':{'type':'ByteLevel'},'model':{'vocab':{'a':0,'aa':1}," members "}}"
#define METASPACE(members) "{'pre_tokenizer':{'type':'Metaspace','replacement':'▁'" members "}"
#define UNIGRAM(members) METASPACE("") ",'model':{" members "}}"
#define CHARSMAP(base64) "{'normalizer':{'type':'Precompiled','precompiled_charsmap':'" base64 "'}}"

/* Each file is put into a folder that has a good vocab.txt. With no content, it is removed. */
static const struct {
  const char *file, *content, *words;
} refusals[] = {
    {"vocab.txt", NULL, "neither tokenizer.json nor vocab.txt"},
    {"vocab.txt", "", "vocab.txt: the vocabulary of 0 tokens lacks the unknown token [UNK]"},
    {"vocab.txt", "[UNK]\ncaf\xe9\n", "vocab.txt: not UTF-8: byte 0xE9 at offset 9"},
    {"config.json", "{'model_type':'albert'}", "model_type albert is not supported"},
    {"config.json", "{'model_type':'roberta'}", "model_type roberta needs a tokenizer.json"},
    {"config.json", "{'tokenizer_class':'AlbertTokenizer'}", " config.json: tokenizer_class AlbertTokenizer"},
    {"tokenizer_config.json", "{'tokenizer_class':'BertJapaneseTokenizer'}", "BertJapaneseTokenizer is not supported"},
    {"tokenizer_config.json", "{'tokenizer_class':'TokenizersBackend'}", "needs a tokenizer.json"},
    {"tokenizer_config.json", "{'auto_map':{'AutoTokenizer':['a.B',null]}}", "auto_map"},
    {"tokenizer_config.json", "{'truncation_side':'left'}", "truncation_side \"left\" is not supported"},
    {"tokenizer_config.json", "{'split_special_tokens':true}", "split_special_tokens is not supported"},
    {"tokenizer_config.json", "{'do_lower_case':'no'}", "tokenizer_config.json: do_lower_case must be true or"},
    {"tokenizer_config.json", "{'cls_token':null}", "needs a cls_token"},
    {"tokenizer_config.json", "{'unk_token':null}", "needs an unk_token"},
    {"tokenizer_config.json", "{'added_tokens_decoder':{'x':{'content':'a'}}}", "id of an added token"},
    {"tokenizer_config.json", "{'additional_special_tokens':[1]}", "additional_special_tokens: a token is neither"},
    {"tokenizer_config.json", "[]", "tokenizer_config.json: expected an object, found an array"},
    {"special_tokens_map.json", "{'sep_token':3}", "special_tokens_map.json: sep_token is neither"},
    {"added_tokens.json", "{'kettle':-1}", "added_tokens.json: the id of kettle"},
    {"added_tokens.json", "{'\\u200b':8}", "added token 8 normalises to nothing"},
    {"tokenizer.json", "{'model':{'vocab':{'[UNK]'", "tokenizer.json: "},
    {"tokenizer.json", "{" SPLIT "}", "tokenizer.json: model is missing"},
    {"tokenizer.json", "{" SPLIT ",'model':{'type':'WordLevel'}}", "WordLevel is not supported"},
    {"tokenizer.json", "{" SPLIT ",'model':{'vocab':{},'merges':[]}}", "BPE is not supported with this pre-tokenizer"},
    {"tokenizer.json", "{" SPLIT ",'model':{'vocab':{'tea':0.5}}}", "the id of tea"},
    {"tokenizer.json", "{" SPLIT ",'model':{'vocab':{'tea':1e30}}}", "the id of tea"},
    {"tokenizer.json", BPE("'merges':['a a',['a','b']]"), "merge 1 is not two tokens"},
    {"tokenizer.json", BPE("'merges':['aa']"), "merge 0 is not two tokens"},
    {"tokenizer.json", BPE("'merges':[]"), "no token for byte 0x00"},
    {"tokenizer.json", BPE("'merges':[],'dropout':0.1"), "dropout is not supported"},
    {"tokenizer.json", BPE("'merges':[],'end_of_word_suffix':'</w>'"), "end_of_word_suffix \"</w>\" is not"},
    {"tokenizer.json", UNIGRAM("'vocab':[['a',0]]"), "the id of the unknown token"},
    {"tokenizer.json", UNIGRAM("'vocab':[['a',0]],'unk_id':1"), "lacks the unknown id 1"},
    {"tokenizer.json", UNIGRAM("'vocab':[['a',0],['b']]"), "entry 1 of vocab"},
    {"tokenizer.json", UNIGRAM("'vocab':[['a',0]],'byte_fallback':true"), "byte_fallback is not supported"},
    {"tokenizer.json", METASPACE(",'prepend_scheme':'first'") "}", "prepend_scheme \"first\" is not"},
    {"tokenizer.json", METASPACE(",'split':false") "}", "Metaspace without split"},
    {"tokenizer.json", CHARSMAP("?"), "precompiled_charsmap is damaged"},
    {"tokenizer.json", CHARSMAP("CAAAAAAAAAA="), "precompiled_charsmap is damaged"},
    {"tokenizer.json", CHARSMAP("BAAAAAABAAA="), "precompiled_charsmap is damaged"},
    {"tokenizer.json", "{'normalizer':{'type':'Sequence','normalizers':[{'type':'NFC'},{'type':'NFC'}]}}",
     "NFC after NFC"},
    {"tokenizer.json", "{'pre_tokenizer':{'type':'Split','pattern':{'Regex':'a+'}}}", "Regex \"a+\" is not supported"},
    {"tokenizer.json", "{'pre_tokenizer':{'type':'WhitespaceSplit'}}", "ends with WhitespaceSplit"},
    {"tokenizer.json", "{" STAGES ",'decoder':{'type':'CTC'}}", "decoder: type \"CTC\" is not supported"},
    {"tokenizer.json", "{" MODEL "}", "pre_tokenizer is missing"},
    {"tokenizer.json", "{" MODEL ",'pre_tokenizer':{'type':'Digits'}}", "pre_tokenizer: type \"Digits\" is"},
    {"tokenizer.json", "{" STAGES ",'normalizer':{'type':'NFKC'}}", "normalizer: type \"NFKC\" is not supported"},
    {"tokenizer.json", "{" STAGES ",'post_processor':{'type':'Other'}}", "post_processor: type \"Other\" is not"},
    {"tokenizer.json", "{" STAGES ",'post_processor':{'type':'BertProcessing','cls':[]}}", "the id of cls"},
    {"tokenizer.json", "{" STAGES ",'truncation':{'direction':'Left'}}", "truncation: direction \"Left\" is not"},
    {"tokenizer.json", SINGLE(""), "single has 0 texts"},
    {"tokenizer.json", SINGLE("{'Sequence':{'id':'B','type_id':0}}"), "the text B out of order"},
    {"tokenizer.json", SINGLE("{'Sequence':{'id':'A','type_id':1}}"), "type_id 1 in single is not supported"},
    {"tokenizer.json", SINGLE("{'SpecialToken':{'id':'<s>','type_id':0}}"), "special_tokens lacks <s>"},
};

TEST(what_cannot_be_run_is_refused_by_name) {
  char folder[] = "/tmp/test_tokenizer.XXXXXX";
  if (!mkdtemp(folder) || chdir(folder)) FAIL("cannot make %s", folder);
  for (size_t i = 0; i < BD_COUNT(refusals); i++) {
    write_file("vocab.txt", vocabulary);
    remove(refusals[i].file);
    if (refusals[i].content) write_file(refusals[i].file, refusals[i].content);
    bd_tokenizer *tokenizer;
    const bd_status status = bd_tokenizer_open(folder, &tokenizer);
    if (status != BD_ERR_MODEL || tokenizer || !strstr(bd_error(), refusals[i].words) || !strstr(bd_error(), folder))
      FAIL("%s: status %d, \"%s\"", refusals[i].words, status, bd_error());
    remove(refusals[i].file);
  }
  remove("vocab.txt");
  remove(folder);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_pair_is_laid_out_as_its_frame_says),
      cmocka_unit_test(ids_stay_within_the_limit),
      cmocka_unit_test(bad_utf8_is_placed_even_past_the_limit),
      cmocka_unit_test(dropped_text_is_not_normalized),
      cmocka_unit_test(spans_are_appended),
      cmocka_unit_test(the_vocabulary_is_described),
      cmocka_unit_test(what_cannot_be_run_is_refused_by_name),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
