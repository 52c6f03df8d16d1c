/* Models by hub name, kept in the standard Hugging Face cache. */
#pragma once

#include "base/arena.h"

typedef struct {
  const char *source; /* for bd_checkpoint_open */
  const char *pinned; /* resolves to the same files on any host: name@commit for a hub model, else the argument */
} bd_resolved_model;

/* A folder and a random: model resolve to themselves. For `name` or `name@revision`, fetches what the cache lacks,
 * the weights only if `with_weights`, and uses no network if it lacks nothing. Processes that share a cache fetch
 * each file once. */
bd_status bd_hub_resolve(bd_arena *arena, const char *model, bool with_weights, bd_resolved_model *out);
