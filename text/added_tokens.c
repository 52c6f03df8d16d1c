#include "text/added_tokens.h"

static bd_status normalize_into_arena(const bd_normalizer *normalizer, bd_arena *arena, bd_text *text) {
  bd_status status = BD_OK;
  bd_buffer normalized = {0};
  BD_TRY(bd_normalizer_apply(normalizer, *text, &normalized, NULL));
  *text = (bd_text){normalized.data, normalized.size};
  BD_TRY(bd_keep_text(arena, text));
done:
  bd_buffer_free(&normalized);
  return status;
}

bd_status bd_added_init(bd_added_set *set, bd_arena *arena, bd_added_list list, const bd_normalizer *normalizer) {
  *set = (bd_added_set){.tokens = list.tokens};
  BD_CHECK(bd_lexicon_init(&set->patterns, arena, list.count));
  BD_CHECK(BD_NEW(arena, set->sought, list.count));
  for (size_t i = 0; i < list.count; i++) {
    if (list.tokens[i].normalized != (normalizer != NULL)) continue;
    bd_text pattern = list.tokens[i].content;
    if (normalizer) BD_CHECK(normalize_into_arena(normalizer, arena, &pattern));
    if (!pattern.size) /* The reference then splits every word into characters. */
      return bd_fail(BD_ERR_MODEL, "added token %d normalises to nothing, which is not supported", list.tokens[i].id);
    const uint8_t start = pattern.data[0];
    set->only_start = !set->longest || set->only_start == start ? start : -1;
    set->starts_pattern[start] = true;
    set->longest = bd_max(set->longest, pattern.size);
    set->sought[i] = pattern;
    bd_lexicon_put(&set->patterns, pattern, i);
  }
  return BD_OK;
}

/* The first offset in [at, until) whose byte starts some pattern, or `until`. */
static size_t next_candidate(const bd_added_set *set, const char *text, size_t at, size_t until) {
  if (set->only_start >= 0) {
    const char *found = memchr(text + at, set->only_start, until - at);
    return found ? (size_t)(found - text) : until;
  }
  while (at < until && !set->starts_pattern[(uint8_t)text[at]]) at++;
  return at;
}

bool bd_added_next(const bd_added_set *set, bd_text text, size_t until, bd_added_cursor *cursor,
                   bd_added_match *found) {
  while (set->longest && cursor->searched < until) {
    size_t begin = cursor->searched = next_candidate(set, text.data, cursor->searched, until);
    if (begin == until) break;
    const bd_text rest = {text.data + begin, text.size - begin};
    const bd_lexicon_slot *match = bd_lexicon_longest(&set->patterns, rest, rest.size);
    /* As in the reference, the search goes on from the pattern's end, even if it is turned down or takes spaces. */
    size_t end = cursor->searched += match ? match->size : 1;
    if (!match) continue;

    const bd_added_token *token = &set->tokens[match->value];
    if (token->single_word && (bd_class_at(text, begin - 1) | bd_class_at(text, end)) & BD_CHAR_WORD) continue;
    bd_text before = (bd_text){text.data + cursor->taken, bd_max(begin, cursor->taken) - cursor->taken};
    if (token->lstrip) {
      before.size = bd_skip_spaces_back(before, before.size);
      begin = cursor->taken + before.size;
    }
    if (token->rstrip) end = bd_skip_spaces(text, bd_max(end, cursor->taken));
    if (begin >= end) continue; /* It is all spaces, and the previous token took them. */
    cursor->taken = end;
    *found = (bd_added_match){before, {text.data + begin, end - begin}, token->id};
    return true;
  }
  return false;
}
