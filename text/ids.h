/* Where the stages put token ids. It counts on past its room, which is how truncation shows. */
#pragma once

#include "text/trace.h"

typedef struct {
  int32_t *data;
  int64_t count, room;
} bd_ids;

/* If there is a `trace`, it gets the token, and `data` does not. */
static inline void bd_ids_push(bd_ids *ids, bd_trace *trace, int32_t id, bd_text source) {
  if (trace)
    bd_trace_token(trace, ids->count, id, source);
  else if (ids->count < ids->room)
    ids->data[ids->count] = id;
  ids->count++;
}

static inline bool bd_ids_overflowed(const bd_ids *ids) { return ids->count > ids->room; }
