/* SentencePiece's precompiled character map, applied as `tokenizers` applies it. */
#pragma once

#include "base/arena.h"
#include "text/rewrite.h"

typedef struct {
  const uint32_t *units; /* a double-array trie of the keys, little-endian */
  size_t count;
  bd_text replacements;           /* each ends with NUL */
  bool keeps_byte[UINT8_MAX + 1]; /* ASCII that starts no key by itself */
} bd_character_map;

bd_status bd_character_map_init(bd_character_map *map, bd_arena *arena, bd_text base64);

void bd_character_map_apply(const bd_character_map *map, bd_rewrite *rewrite);
