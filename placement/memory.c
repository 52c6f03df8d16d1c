#include "placement/memory.h"

#include <stdlib.h>

#include "base/arena.h"

static int largest_first(const void *left, const void *right) {
  const bd_lifetime *a = *(bd_lifetime *const *)left, *b = *(bd_lifetime *const *)right;
  return a->bytes != b->bytes ? (a->bytes < b->bytes ? 1 : -1) : (a > b) - (a < b);
}

static size_t end_of(const bd_lifetime *buffer) {
  return bd_round_up(buffer->offset + buffer->bytes, BD_BUFFER_ALIGNMENT);
}

static bool collide(const bd_lifetime *a, const bd_lifetime *b) {
  return a->first_step <= b->last_step && b->first_step <= a->last_step && a->offset < end_of(b) &&
         b->offset < end_of(a);
}

/* Each buffer takes the lowest place that the larger ones left free. */
bd_status bd_assign_offsets(bd_lifetime *buffers, int count, size_t *total_bytes) {
  bd_arena arena = {0};
  bd_lifetime **order;
  BD_CHECK(BD_NEW(&arena, order, count));
  for (int i = 0; i < count; i++) order[i] = &buffers[i];
  qsort(order, count, sizeof *order, largest_first);
  *total_bytes = 0;
  for (int i = 0; i < count; i++) {
    order[i]->offset = 0;
    for (int placed = 0; placed < i; placed++) {
      if (!collide(order[i], order[placed])) continue;
      order[i]->offset = end_of(order[placed]);
      placed = -1;
    }
    *total_bytes = bd_max(*total_bytes, end_of(order[i]));
  }
  bd_arena_free(&arena);
  return BD_OK;
}
