#include "text/unicode.h"

#include <pthread.h>
#include <utf8proc.h>

#include "text/unicode_facts.h"

uint16_t bd_char_classes[0x110000];
uint8_t bd_grapheme_classes[0x110000];

typedef struct {
  const code_range *ranges;
  size_t count;
  unsigned flag, grapheme_flag;
} property;

#define RANGES(name) name, BD_COUNT(name)

static const property properties[] = {
    {RANGES(spaces), .flag = BD_CHAR_SPACE},
    {RANGES(controls), .flag = BD_CHAR_CONTROL},
    {RANGES(punctuation), .flag = BD_CHAR_PUNCTUATION},
    {RANGES(ideographs), .flag = BD_CHAR_IDEOGRAPH},
    {RANGES(accents), .flag = BD_CHAR_ACCENT},
    {RANGES(decomposing), .flag = BD_CHAR_DECOMPOSES},
    {RANGES(combining), .flag = BD_CHAR_COMBINES},
    {RANGES(word_characters), .flag = BD_CHAR_WORD},
    {RANGES(letters), .flag = BD_CHAR_LETTER},
    {RANGES(numbers), .flag = BD_CHAR_NUMBER},
    {RANGES(unstable), .flag = BD_CHAR_UNSTABLE},
    {RANGES(grapheme_controls), .grapheme_flag = BD_GRAPHEME_CONTROL},
    {RANGES(extenders), .grapheme_flag = BD_GRAPHEME_EXTENDS},
    {RANGES(prependers), .grapheme_flag = BD_GRAPHEME_PREPENDS},
    {RANGES(pictographs), .grapheme_flag = BD_GRAPHEME_PICTOGRAPH},
    {RANGES(pictograph_extenders), .grapheme_flag = BD_GRAPHEME_IN_PICTOGRAPH},
    {RANGES(consonants), .grapheme_flag = BD_GRAPHEME_CONSONANT},
    {RANGES(linkers), .grapheme_flag = BD_GRAPHEME_LINKS},
    {RANGES(conjunct_extenders), .grapheme_flag = BD_GRAPHEME_IN_CONJUNCT},
};

static void mark(const property *p, code_range range) {
  for (int32_t code = range.first; p->flag && code <= range.last; code++) bd_char_classes[code] |= p->flag;
  for (int32_t code = range.first; p->grapheme_flag && code <= range.last; code++)
    bd_grapheme_classes[code] |= p->grapheme_flag;
}

static void fill_classes(void) {
  for (const property *p = properties; p < properties + BD_COUNT(properties); p++)
    for (size_t i = 0; i < p->count; i++) mark(p, p->ranges[i]);
  for (const case_run *run = capitals; run < capitals + BD_COUNT(capitals); run++)
    for (int32_t code = run->first; code <= run->last; code += run->step) bd_char_classes[code] |= BD_CHAR_CAPITAL;
}

void bd_unicode_prepare(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_classes);
}

int32_t bd_char_lower(int32_t capital) {
  const case_run *run = capitals;
  for (size_t count = BD_COUNT(capitals); count > 1; count -= count / 2)
    if (run[count / 2].first <= capital) run += count / 2;
  return capital + run->shift;
}

int bd_decompose_known(int32_t code, int32_t parts[BD_MOST_PARTS]) {
  return utf8proc_decompose_char(code, parts, BD_MOST_PARTS, UTF8PROC_DECOMPOSE, NULL);
}

int bd_combining_class(int32_t code) {
  return bd_char_classes[code] & BD_CHAR_COMBINES ? utf8proc_get_property(code)->combining_class : 0;
}

bd_status bd_utf8_check(bd_text text) {
  if (bd_utf8_is_valid(text)) return BD_OK;
  const uint8_t *bytes = (const uint8_t *)text.data;
  size_t offset = 0;
  int32_t code;
  for (ptrdiff_t size; (size = utf8proc_iterate(bytes + offset, text.size - offset, &code)) > 0;) offset += size;
  return bd_fail(BD_ERR_INPUT, "not UTF-8: byte 0x%02X at offset %zu", bytes[offset], offset);
}

unsigned bd_class_at(bd_text text, size_t offset) {
  if (offset >= text.size) return 0;
  const char *at = text.data + bd_utf8_start(text, offset);
  return bd_char_classes[bd_utf8_next(&at)];
}

size_t bd_skip_spaces_back(bd_text text, size_t offset) {
  while (bd_class_at(text, offset - 1) & BD_CHAR_SPACE) offset--;
  return offset;
}

size_t bd_skip_spaces(bd_text text, size_t offset) {
  while (bd_class_at(text, offset) & BD_CHAR_SPACE) offset++;
  return offset;
}
