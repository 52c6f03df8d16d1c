/* Any bytes as a text for a fixed tokenizer, and as a tokenizer.json or a vocab.txt. If that loads, the same bytes are
 * its text, which so holds all its tokens. */
#undef NDEBUG
#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

static const char fixed_json[] =
    "{\"normalizer\": {\"type\": \"BertNormalizer\"}, \"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"},"
    " \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"<\", 1], \"sep\": [\">\", 2]},"
    " \"added_tokens\": [{\"id\": 20, \"content\": \"[SEP]\", \"special\": true, \"lstrip\": true},"
    "  {\"id\": 21, \"content\": \"a b\", \"rstrip\": true}, {\"id\": 22, \"content\": \"É\", \"single_word\": true}],"
    " \"model\": {\"unk_token\": \"?\", \"continuing_subword_prefix\": \"##\", \"max_input_chars_per_word\": 20,"
    "  \"vocab\": {\"?\": 0, \"<\": 1, \">\": 2, \"a\": 3, \"##a\": 4, \"tea\": 5, \"##e\": 6, \"東\": 7, \"ᄒ\": 8,"
    "   \"##ᅡ\": 9, \"##ᆫ\": 10, \"##\\u302e\": 11, \"##\\ud834\\udd65\": 12}}}";

/* NULL if it is refused. */
static bd_tokenizer *from_json(bd_text json) {
  char folder[] = "/tmp/fuzz_tokenizer.XXXXXX";
  bd_path path;
  if (!mkdtemp(folder) || bd_path_printf(path, "%s/tokenizer.json", folder) != BD_OK) abort();
  const int descriptor = creat(path, 0600);
  if (bd_write(descriptor, path, json.data, json.size) != BD_OK || close(descriptor)) abort();
  bd_tokenizer *tokenizer;
  const bd_status status = bd_tokenizer_open(folder, &tokenizer);
  unlink(path);
  rmdir(folder);
  assert(status == BD_OK || (status == BD_ERR_MODEL && strstr(bd_error(), folder)));
  return tokenizer;
}

/* With room for `room` of the text's tokens, the ids are those of the first spans. */
static void check_limit(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, const bd_span *spans,
                        int total, int room) {
  const bd_frame *frame = bd_tokenizer_frame(tokenizer, false);
  const int leading = frame->before.count, special = leading + frame->after.count;
  int32_t *ids = malloc((room + special) * sizeof *ids);
  int count;
  bool truncated;
  const bd_status status = bd_tokenize(tokenizer, text, scratch, ids, room + special, &count, &truncated);
  assert(status == BD_OK && count == bd_min(room, total) + special && truncated == (total > room));
  for (int i = 0; i < count; i++) assert(ids[i] >= 0 && ids[i] < bd_tokenizer_size(tokenizer));
  for (int i = 0; i < bd_min(room, total); i++) assert(ids[leading + i] == spans[i].id);
  free(ids);
}

/* The text paired with itself fills the room if it can, and the first copy has the smaller half. */
static void check_pair(const bd_tokenizer *tokenizer, bd_text text, bd_buffer *scratch, const bd_span *spans, int total,
                       int room) {
  const bd_frame *frame = bd_tokenizer_frame(tokenizer, true);
  const int special = frame->before.count + frame->between.count + frame->after.count, kept = bd_min(total, room / 2);
  int32_t *ids = malloc((room + special) * sizeof *ids), *types = malloc((room + special) * sizeof *types);
  int count;
  bool truncated;
  const bd_status status =
      bd_tokenize_pair(tokenizer, text, text, scratch, ids, types, room + special, &count, &truncated);
  assert(status == BD_OK && count == bd_min(room, 2 * total) + special && truncated == (2 * total > room));
  const int32_t *first = ids + frame->before.count, *second = first + kept + frame->between.count;
  for (int i = 0; i < kept; i++) assert(first[i] == spans[i].id && second[i] == spans[i].id);
  free(ids);
  free(types);
}

static void check_decoding(const bd_tokenizer *tokenizer) {
  bd_buffer token = {0};
  for (int32_t id = 0; id < bd_min(bd_tokenizer_size(tokenizer), 1000); id++) {
    token.size = 0;
    bd_tokenizer_decode_token(tokenizer, id, &token);
    assert(bd_utf8_is_valid((bd_text){token.data, token.size}));
  }
  bd_buffer_free(&token);
}

static void check_text(const bd_tokenizer *tokenizer, bd_text text) {
  bd_buffer scratch = {0}, found = {0};
  const bd_status status = bd_tokenize_spans(tokenizer, text, &scratch, &found);
  assert(status == BD_OK || status == BD_ERR_INPUT);
  if (status == BD_OK) {
    const bd_span *spans = (const bd_span *)found.data;
    const int total = found.size / sizeof *spans;
    int characters = 0;
    for (size_t i = 0; i < text.size; i++) characters += (text.data[i] & 0xc0) != 0x80;
    for (int i = 0; i < total; i++)
      assert(spans[i].start >= 0 && spans[i].start <= spans[i].end && spans[i].end <= characters);
    const int rooms[] = {0, bd_random_bits(text.size, 0) % (total + 1), total, total + (int)text.size};
    for (size_t i = 0; i < BD_COUNT(rooms); i++) check_limit(tokenizer, text, &scratch, spans, total, rooms[i]);
    check_pair(tokenizer, text, &scratch, spans, total, rooms[1]);
  }
  bd_buffer_free(&scratch);
  bd_buffer_free(&found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static bd_tokenizer *fixed;
  if (!fixed) fixed = from_json((bd_text){fixed_json, sizeof fixed_json - 1});
  assert(fixed);
  const bd_text bytes = {(const char *)data, size};
  check_text(fixed, bytes);

  bd_tokenizer *loaded;
  if (size && data[0] == '{')
    loaded = from_json(bytes);
  else
    bd_tokenizer_from_vocabulary(bytes, &loaded);
  if (!loaded) return 0;
  if (size % 2) bd_tokenizer_force_lower_case(loaded);
  check_text(loaded, bytes);
  check_decoding(loaded);
  bd_tokenizer_close(loaded);
  return 0;
}
