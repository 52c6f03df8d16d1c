#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, BLOCK_BYTES = 64 << 10 };

typedef struct bd_arena_block {
  struct bd_arena_block *older;
  size_t used, capacity;
  alignas(ALIGNMENT) char bytes[];
} block;

void *bd_arena_alloc(bd_arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) {
    bd_set_error("out of memory: %zu items of %zu bytes", count, size);
    return NULL;
  }
  bytes = bd_round_up(bytes, ALIGNMENT);
  block *newest = arena->newest;
  if (!newest || newest->capacity - newest->used < bytes) {
    const size_t capacity = bd_max(bytes, BLOCK_BYTES);
    newest = calloc(1, sizeof *newest + capacity);
    if (!newest) {
      bd_set_error("out of memory: %zu bytes", capacity);
      return NULL;
    }
    newest->older = arena->newest;
    newest->capacity = capacity;
    arena->newest = newest;
  }
  newest->used += bytes;
  return newest->bytes + newest->used - bytes;
}

bd_status bd_arena_printf(bd_arena *arena, const char **out, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text;
  BD_CHECK(BD_NEW(arena, text, size));
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  *out = text;
  return BD_OK;
}

void bd_arena_reset(bd_arena *arena) {
  block *newest = arena->newest;
  if (!newest) return;
  bd_arena_free(&(bd_arena){newest->older});
  memset(newest->bytes, 0, newest->used);
  newest->older = NULL;
  newest->used = 0;
}

void bd_arena_free(bd_arena *arena) {
  while (arena->newest) {
    block *older = arena->newest->older;
    free(arena->newest);
    arena->newest = older;
  }
}
