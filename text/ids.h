/* Where the stages put token ids. It counts on past its room, which is how truncation shows. */
#pragma once

#include "text/trace.h"

typedef struct {
  int32_t *data;
  int64_t count, room;
  bd_trace *trace; /* if set, it gets the tokens, and `data` does not */
} bd_ids;

static inline void bd_ids_push(bd_ids *ids, int32_t id, bd_text source) {
  if (ids->trace)
    bd_trace_token(ids->trace, ids->count, id, source);
  else if (ids->count < ids->room)
    ids->data[ids->count] = id;
  ids->count++;
}

static inline bool bd_ids_overflowed(const bd_ids *ids) { return ids->count > ids->room; }
