#include "text/unicode.h"

#include <pthread.h>
#include <utf8proc.h>

#include "text/unicode_facts.h"

uint16_t bd_char_classes[0x110000];

static void mark(const code_range *ranges, size_t count, unsigned flag) {
  for (const code_range *range = ranges; range < ranges + count; range++)
    for (int32_t code = range->first; code <= range->last; code++) bd_char_classes[code] |= flag;
}

static void fill_classes(void) {
  mark(spaces, BD_COUNT(spaces), BD_CHAR_SPACE);
  mark(controls, BD_COUNT(controls), BD_CHAR_CONTROL);
  mark(punctuation, BD_COUNT(punctuation), BD_CHAR_PUNCTUATION);
  mark(ideographs, BD_COUNT(ideographs), BD_CHAR_IDEOGRAPH);
  mark(accents, BD_COUNT(accents), BD_CHAR_ACCENT);
  mark(decomposing, BD_COUNT(decomposing), BD_CHAR_DECOMPOSES);
  mark(combining, BD_COUNT(combining), BD_CHAR_COMBINES);
  mark(word_characters, BD_COUNT(word_characters), BD_CHAR_WORD);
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
