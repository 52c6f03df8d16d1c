#include "text/character_map.h"

#include <endian.h>
#include <string.h>

#include "text/unicode.h"

enum { LONGEST_WHOLE_GRAPHEME = 5 };

static uint32_t unit_at(const bd_character_map *map, size_t node) {
  return node < map->count ? le32toh(map->units[node]) : 0;
}

static uint32_t label_of(uint32_t unit) { return unit & 0x800000ff; }
static bool ends_key(uint32_t unit) { return unit & 0x100; }
static size_t children_of(uint32_t unit) { return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0); }
static uint32_t value_of(uint32_t unit) { return unit & 0x7fffffff; }

/* The replacement for the shortest key that starts `text`, or NULL. It stands for all of the text. */
static const char *find_replacement(const bd_character_map *map, bd_text text) {
  size_t node = children_of(unit_at(map, 0));
  for (size_t i = 0; i < text.size && text.data[i]; i++) {
    node ^= (uint8_t)text.data[i];
    const uint32_t unit = unit_at(map, node);
    if (label_of(unit) != (uint8_t)text.data[i]) break;
    node ^= children_of(unit);
    if (ends_key(unit)) return map->replacements.data + value_of(unit_at(map, node));
  }
  return NULL;
}

/* Gives the size, or -1. */
static int64_t decode_base64(bd_text text, char *bytes) {
  static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  while (text.size && text.data[text.size - 1] == '=') text.size--;
  int64_t size = 0;
  uint32_t bits = 0;
  for (size_t i = 0; i < text.size; i++) {
    const char *digit = memchr(digits, text.data[i], sizeof digits - 1);
    if (!digit) return -1;
    bits = bits << 6 | (digit - digits);
    if (i % 4) bytes[size++] = (char)(bits >> (6 - 2 * (i % 4)));
  }
  return size;
}

static bool keys_have_replacements(const bd_character_map *map) {
  for (size_t node = 0; node < map->count; node++) {
    const uint32_t unit = unit_at(map, node);
    if (label_of(unit) > UINT8_MAX || !ends_key(unit)) continue;
    const size_t start = value_of(unit_at(map, node ^ children_of(unit)));
    if (start > map->replacements.size || bd_utf8_continues(map->replacements.data[start])) return false;
  }
  return true;
}

/* The bytes are the trie's size, the trie and the replacements. */
static bool read_map(bd_character_map *map, const uint32_t *words, int64_t size) {
  const size_t count = le32toh(words[0]) / sizeof *words;
  const int64_t rest = size - (int64_t)((1 + count) * sizeof *words);
  if (rest < 0 || !count) return false;
  *map = (bd_character_map){words + 1, count, .replacements = {(const char *)(words + 1 + count), rest}};
  return bd_utf8_is_valid(map->replacements) && keys_have_replacements(map);
}

bd_status bd_character_map_init(bd_character_map *map, bd_arena *arena, bd_text base64) {
  uint32_t *words;
  BD_CHECK(BD_NEW(arena, words, base64.size / sizeof *words + 1)); /* which leaves a NUL at the end */
  if (!read_map(map, words, decode_base64(base64, (char *)words)))
    return bd_fail(BD_ERR_MODEL, "precompiled_charsmap is damaged");
  for (int byte = 0; byte <= INT8_MAX; byte++)
    map->keeps_byte[byte] = !find_replacement(map, (bd_text){&(char){(char)byte}, 1});
  return BD_OK;
}

/* Unicode's extended graphemes, less the rules for Hangul letters and flags, whose pairs are too long to be looked up
 * whole. */
static const char *skip_grapheme(const char *at, const char *end) {
  if (end - at > 1 && at[0] == '\r' && at[1] == '\n') return at + 2;
  unsigned last = bd_grapheme_classes[bd_utf8_next(&at)];
  if (last & BD_GRAPHEME_CONTROL) return at;
  unsigned base = last, awaited = 0; /* the kind of base that would join now */
  for (const char *next = at; at < end; at = next) {
    const int32_t code = bd_utf8_next(&next);
    const unsigned flags = bd_grapheme_classes[code];
    if (flags & BD_GRAPHEME_CONTROL || !(last & BD_GRAPHEME_PREPENDS || flags & (BD_GRAPHEME_EXTENDS | awaited))) break;
    last = flags;
    if (!(flags & BD_GRAPHEME_EXTENDS)) {
      base = flags;
      awaited = 0;
      continue;
    }
    if (!(flags & BD_GRAPHEME_IN_CONJUNCT)) base &= ~BD_GRAPHEME_CONSONANT;
    awaited = base & BD_GRAPHEME_CONSONANT & (flags & BD_GRAPHEME_LINKS ? ~0U : awaited);
    if (code == 0x200d) awaited |= base & BD_GRAPHEME_PICTOGRAPH;
    if (!(flags & BD_GRAPHEME_IN_PICTOGRAPH)) base &= ~BD_GRAPHEME_PICTOGRAPH;
  }
  return at;
}

static bool replace(const bd_character_map *map, bd_rewrite *rewrite, bd_text part) {
  const char *replacement = find_replacement(map, part);
  if (!replacement) return false;
  bd_rewrite_drop(rewrite, part);
  uint32_t left = 0;
  for (size_t i = 0; i < part.size; i++) left += !bd_utf8_continues(part.data[i]);
  for (const char *next = replacement; *replacement; replacement = next) {
    bd_utf8_next(&next);
    bd_rewrite_put(rewrite, (bd_text){replacement, next - replacement}, left > 0);
    left -= left > 0;
  }
  bd_rewrite_take_more(rewrite, left);
  return true;
}

__attribute__((flatten)) void bd_character_map_apply(const bd_character_map *map, bd_rewrite *rewrite) {
  for (const char *at = rewrite->old.data, *end = at + rewrite->old.size, *stop; at < end; at = stop) {
    while (end - at > 1 && map->keeps_byte[(uint8_t)at[0]] && map->keeps_byte[(uint8_t)at[1]] && *at != '\r') at++;
    stop = skip_grapheme(at, end);
    const char *next = at;
    bd_utf8_next(&next);
    if (next < stop && stop - at <= LONGEST_WHOLE_GRAPHEME && replace(map, rewrite, (bd_text){at, stop - at})) continue;
    for (next = at; at < stop; at = next) {
      bd_utf8_next(&next);
      replace(map, rewrite, (bd_text){at, next - at});
    }
  }
}
