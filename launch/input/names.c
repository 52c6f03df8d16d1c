#include "launch/input/names.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "launch/input/bytes.h"
#include "text/unicode.h"

static bool is_separator(char byte) { return bd_is_space(byte) || byte == '_' || byte == '-'; }

/* The next letter that counts, in lower case; negative at the end. */
static int32_t take_letter(const char **at, const char *end) {
  while (*at < end && is_separator(**at)) ++*at;
  return *at < end ? utf8proc_tolower(bd_utf8_next(at)) : -1;
}

static int compare_letters(bd_text a, bd_text b) {
  const char *in_a = a.data, *in_b = b.data;
  for (;;) {
    const int32_t letter = take_letter(&in_a, a.data + a.size), other = take_letter(&in_b, b.data + b.size);
    if (letter != other || letter < 0) return letter - other;
  }
}

static int compare(bd_name_match match, bd_text a, bd_text b) {
  if (match == BD_ALIKE_NAMES) return compare_letters(a, b);
  if (a.size != b.size) return a.size < b.size ? -1 : 1;
  return memcmp(a.data, b.data, a.size);
}

/* What is not UTF-8 has no letters to compare. */
static bool is_comparable(bd_name_match match, bd_text name) {
  return match == BD_EXACT_NAMES || bd_utf8_is_valid(name);
}

bd_status bd_names_start(bd_arena *arena, bd_name_match match, int most, bd_names *out) {
  *out = (bd_names){.match = match};
  return BD_NEW(arena, out->entries, most);
}

void bd_names_add(bd_names *names, bd_text name, int place) {
  if (is_comparable(names->match, name)) names->entries[names->count++] = (bd_name){name, place};
}

static int by_name_and_place(const void *left, const void *right, void *match) {
  const bd_name *a = left, *b = right;
  const int order = compare(*(bd_name_match *)match, a->name, b->name);
  return order ? order : a->place - b->place;
}

void bd_names_sort(bd_names *names) {
  qsort_r(names->entries, names->count, sizeof(bd_name), by_name_and_place, &names->match);
}

/* The first entry that has the name, which bsearch does not promise. */
static const bd_name *search(const bd_names *names, bd_text name) {
  const bd_name *found = NULL;
  int low = 0, high = is_comparable(names->match, name) ? names->count : 0;
  while (low < high) {
    const int middle = (low + high) / 2, order = compare(names->match, names->entries[middle].name, name);
    if (order == 0) found = &names->entries[middle];
    if (order < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return found;
}

int bd_names_first(const bd_names *names, bd_text name) {
  const bd_name *found = search(names, name);
  return found ? found->place : BD_ABSENT;
}

int bd_names_only(const bd_names *names, bd_text name) {
  const bd_name *found = search(names, name);
  if (!found) return BD_ABSENT;
  const bool recurs = found + 1 < names->entries + names->count && compare(names->match, found[1].name, name) == 0;
  return recurs ? BD_SEVERAL : found->place;
}

bool bd_are_alike(const char *a, const char *b) {
  return bd_utf8_is_valid(bd_text_of(a)) && bd_utf8_is_valid(bd_text_of(b)) &&
         compare_letters(bd_text_of(a), bd_text_of(b)) == 0;
}
