/* Many allocations that are released together. A zeroed bd_arena is empty and ready. */
#pragma once

#include "base/status.h"

BD_BEGIN_C

typedef struct {
  struct bd_arena_block *newest;
} bd_arena;

/* Zeroed and 16-byte aligned. On failure, records the error and returns NULL. */
void *bd_arena_alloc(bd_arena *arena, size_t count, size_t size);

/* Points `pointer` at `count` zeroed elements, and yields a status. */
#define BD_NEW(arena, pointer, count) \
  (((pointer) = (__typeof__(pointer))bd_arena_alloc(arena, count, sizeof *(pointer))) ? BD_OK : BD_ERR_MEMORY)

bd_status bd_arena_printf(bd_arena *arena, const char **out, const char *format, ...) BD_PRINTF(3);

/* Forgets every allocation but keeps the newest block, so that a loop settles on no calls to malloc. */
void bd_arena_reset(bd_arena *arena);

void bd_arena_free(bd_arena *arena);

BD_END_C
