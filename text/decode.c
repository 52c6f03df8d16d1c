/* One token as text. */
#include "text/byte_level.h"
#include "text/pipeline.h"

/* In what `out` has from `start` on. `to` is no longer than `from`. */
static void replace_all(bd_buffer *out, size_t start, const char *from, const char *to) {
  const size_t size = out->size, from_size = strlen(from);
  out->size = start;
  for (size_t at = start; at < size;) {
    if (size - at >= from_size && memcmp(out->data + at, from, from_size) == 0) {
      for (const char *byte = to; *byte; byte++) out->data[out->size++] = *byte;
      at += from_size;
    } else {
      out->data[out->size++] = out->data[at++];
    }
  }
}

static void tidy(bd_buffer *out, size_t start, bool as_piece) {
  static const struct {
    const char *from, *to;
    bool only_in_pieces;
  } rules[] = {{" .", ".", false},   {" ?", "?", false},     {" !", "!", false},    {" ,", ",", false},
               {" ' ", "'", false},  {" n't", "n't", false}, {" 'm", "'m", false},  {" do not", " don't", true},
               {" 's", "'s", false}, {" 've", "'ve", false}, {" 're", "'re", false}};
  for (size_t i = 0; i < BD_COUNT(rules); i++)
    if (as_piece || !rules[i].only_in_pieces) replace_all(out, start, rules[i].from, rules[i].to);
}

/* Whether some character starts with these 1 to 4 bytes. */
static bool starts_character(const char *bytes, size_t size) {
  const uint8_t lead = bytes[0];
  char whole[] = {0, lead == 0xf4 || lead == 0xed ? '\x80' : '\xbf', '\x80', '\x80'};
  const size_t whole_size = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  return size <= whole_size && bd_utf8_is_valid((bd_text){memcpy(whole, bytes, size), whole_size});
}

/* Each broken character becomes one U+FFFD. */
static void append_repaired(bd_buffer *out, bd_text bytes) {
  static const bd_text replacement = {"\ufffd", 3};
  for (size_t at = 0; at < bytes.size;) {
    bd_text part = {bytes.data + at, 1};
    while (at + part.size < bytes.size && starts_character(part.data, part.size + 1)) part.size++;
    at += part.size;
    if (!bd_utf8_is_valid(part)) part = replacement;
    bd_buffer_append(out, part.data, part.size);
  }
}

static void append_bytes(bd_buffer *out, bd_text spelling) {
  bd_buffer room = {0};
  char *bytes = bd_buffer_reserve(&room, spelling.size);
  const int64_t size = bytes ? bd_unspell_bytes(spelling, bytes) : 0;
  append_repaired(out, size < 0 ? spelling : (bd_text){bytes, size});
  out->failed |= room.failed;
  bd_buffer_free(&room);
}

/* The reference decodes an added token from the pattern that it seeks. */
static bd_text pattern_or_spelling(const bd_tokenizer *tokenizer, int32_t id) {
  const bd_added_set *set = &tokenizer->normalized_tokens[tokenizer->normalizer.lowercase_first];
  for (size_t i = 0; i < tokenizer->added.count; i++)
    if (set->tokens[i].id == id && set->tokens[i].normalized) return set->sought[i];
  return bd_tokenizer_token(tokenizer, id);
}

void bd_tokenizer_decode_token(const bd_tokenizer *tokenizer, int32_t id, bd_buffer *out) {
  const bd_decoder *decoder = &tokenizer->decoder;
  const bd_text spelling = pattern_or_spelling(tokenizer, id);
  const size_t start = out->size;
  if (decoder->kind == BD_DECODE_BYTES)
    append_bytes(out, spelling);
  else
    bd_buffer_append(out, spelling.data, spelling.size);
  if (decoder->kind == BD_DECODE_METASPACE) replace_all(out, start, BD_METASPACE, decoder->drops_metaspace ? "" : " ");
  if (decoder->tidies_pieces) tidy(out, start, true);
  if (decoder->tidies_text) tidy(out, start, false);
}
