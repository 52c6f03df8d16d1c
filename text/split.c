/* The two patterns are scanned by hand, since a regular expression library would bring its own version of Unicode. */
#include "text/split.h"

/* GPT-2's is:                   's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+ */
const char bd_qwen2_pattern[] =
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|"
    "\\s+(?!\\S)|\\s+";

enum { SYMBOL = 0, KINDS = BD_CHAR_SPACE | BD_CHAR_LETTER | BD_CHAR_NUMBER, CONTRACTION_LETTERS = 2 };

static const bd_text space = {" ", 1}, metaspace = {BD_METASPACE, sizeof BD_METASPACE - 1};

size_t bd_split_horizon(const bd_splitter *splitter, bd_text text) {
  if (splitter->kind == BD_SPLIT_BERT || splitter->kind == BD_SPLIT_METASPACE) return text.size;
  return bd_max(0, (int64_t)bd_skip_spaces_back(text, text.size) - CONTRACTION_LETTERS);
}

static unsigned next_kind(const char **at) { return bd_char_classes[bd_utf8_next(at)] & KINDS; }

static unsigned kind_at(const char *at) { return next_kind(&at); }

static const char *skip_kind(const char *at, const char *end, unsigned kind) {
  for (const char *next = at; at < end && next_kind(&next) == kind;) at = next;
  return at;
}

/* Where the contraction that starts at `at` ends, or NULL. */
static const char *skip_contraction(const char *at, const char *end, bool any_case) {
  enum { LONG_S = 0x17f };
  if (*at++ != '\'') return NULL;
  int32_t last = 0;
  for (int i = 0; i < CONTRACTION_LETTERS && at < end; i++) {
    int32_t code = bd_utf8_next(&at);
    if (any_case) code = code == LONG_S ? 's' : code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code;
    if (i == 0 && (code == 's' || code == 't' || code == 'm' || code == 'd')) return at;
    if (((last == 'r' || last == 'v') && code == 'e') || (last == 'l' && code == 'l')) return at;
    last = code;
  }
  return NULL;
}

/* \s+(?!\S)|\s+ for a run whose first character ends at `second`: it leaves its last to the next word. */
static const char *skip_spaces(const char *second, const char *end) {
  const char *run_end = skip_kind(second, end, BD_CHAR_SPACE);
  if (run_end == end || run_end == second) return run_end;
  return second + bd_utf8_start((bd_text){second, run_end - second}, run_end - second - 1);
}

static const char *skip_after_space(const char *at, const char *end) {
  return at == end || kind_at(at) == BD_CHAR_SPACE ? skip_spaces(at, end) : skip_kind(at, end, kind_at(at));
}

static const char *skip_gpt2_word(const char *at, const char *end) {
  if (*at == ' ') return skip_after_space(at + 1, end);
  const char *contraction = skip_contraction(at, end, false);
  if (contraction) return contraction;
  const unsigned kind = next_kind(&at);
  return kind == BD_CHAR_SPACE ? skip_spaces(at, end) : skip_kind(at, end, kind);
}

bd_word bd_next_gpt2_word(const bd_splitter *splitter, const char *at, const char *end, bool opening) {
  if (opening && splitter->adds_prefix && *at != ' ') return (bd_word){at, space, {at, skip_after_space(at, end) - at}};
  return (bd_word){at, .body = {at, skip_gpt2_word(at, end) - at}};
}

static bool is_newline(char byte) { return byte == '\r' || byte == '\n'; }

static const char *skip_qwen2_word(const char *at, const char *end) {
  const char *next = skip_contraction(at, end, true);
  if (next) return next;
  next = at;
  const unsigned kind = next_kind(&next), second = next < end ? kind_at(next) : BD_CHAR_SPACE;
  if (kind == BD_CHAR_NUMBER) return next;
  if (kind == BD_CHAR_LETTER || (second == BD_CHAR_LETTER && !is_newline(*at)))
    return skip_kind(next, end, BD_CHAR_LETTER);
  if (kind == SYMBOL || (*at == ' ' && second == SYMBOL)) {
    next = skip_kind(next, end, SYMBOL);
    while (next < end && is_newline(*next)) next++;
    return next;
  }
  for (const char *last = skip_kind(next, end, BD_CHAR_SPACE); last > at; last--)
    if (is_newline(last[-1])) return last;
  return skip_spaces(next, end);
}

bd_word bd_next_qwen2_word(const bd_splitter *splitter, const char *at, const char *end) {
  bd_word word = {at, .body = {at, skip_qwen2_word(at, end) - at}};
  if (splitter->adds_prefix && *at != ' ') word.prefix = space;
  return word;
}

static bool starts_metaspace_word(int32_t code) { return code == ' ' || code == 0x2581; }

bd_word bd_next_metaspace_word(const bd_splitter *splitter, const char *at, const char *end) {
  const unsigned dropped = splitter->drops_spaces ? BD_CHAR_SPACE : 0;
  if (dropped) at = skip_kind(at, end, BD_CHAR_SPACE);
  bd_word word = {at, .body = {at, 0}};
  if (at == end) return word;

  const bool marked = starts_metaspace_word(bd_utf8_next(&at));
  if (marked) word.body.data = at;
  if (marked || splitter->adds_prefix) word.prefix = metaspace;
  for (const char *next = at; at < end; at = next) {
    const int32_t code = bd_utf8_next(&next);
    if (starts_metaspace_word(code) || bd_char_classes[code] & dropped) break;
  }
  word.body.size = at - word.body.data;
  return word;
}
