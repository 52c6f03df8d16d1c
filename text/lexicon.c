#include "text/lexicon.h"

bd_status bd_lexicon_init(bd_lexicon *lexicon, bd_arena *arena, size_t most_keys) {
  size_t slots = 1;
  while (slots < 2 * most_keys) slots *= 2;
  *lexicon = (bd_lexicon){.mask = slots - 1};
  BD_CHECK(BD_NEW(arena, lexicon->slots, slots));
  /* Already zero, but a fresh page that is read before it is written faults twice. */
  memset(lexicon->slots, 0, slots * sizeof *lexicon->slots);
  return BD_NEW(arena, lexicon->longest, BD_LEXICON_OPENINGS);
}

void bd_lexicon_put(bd_lexicon *lexicon, bd_text key, int32_t value) {
  const uint64_t head = bd_lexicon_head(key);
  bd_lexicon_slot *slot = bd_lexicon_probe(lexicon, key, head);
  lexicon->count += !slot->key;
  *slot = (bd_lexicon_slot){head, key.data, key.size, value};
  uint32_t *longest = &lexicon->longest[bd_lexicon_opening(head)];
  *longest = bd_max(*longest, key.size);
}

int32_t bd_lexicon_get(const bd_lexicon *lexicon, bd_text key) {
  const bd_lexicon_slot *slot = bd_lexicon_probe(lexicon, key, bd_lexicon_head(key));
  return slot->key ? slot->value : -1;
}
