/* Models by hub name, kept in the standard Hugging Face cache. */
#pragma once

#include "base/arena.h"
#include "checkpoint/checkpoint.h"

typedef struct {
  const char *name;        /* a folder, random:SIZE, or a hub name with or without @revision */
  bd_family_list families; /* Any other is refused. */
  const char *owner;       /* of a name that the hub does not have without one; NULL for sentence-transformers */
  bool with_weights;
  bool needs_pooling, needs_scoring; /* from the model's modules.json, since the user has not stated them */
} bd_model_request;

typedef struct {
  const char *source; /* for bd_checkpoint_open */
  const char *pinned; /* resolves to the same files on any host: name@commit for a hub model, else the argument */
} bd_resolved_model;

/* A folder and a random: model resolve to themselves. For a hub name, fetches what the cache lacks, and uses no network
 * if it lacks nothing. Processes that share a cache fetch each file once. */
bd_status bd_hub_resolve(bd_arena *arena, const bd_model_request *request, bd_resolved_model *out);

/* For a model that bd_checkpoint_open has just refused with `failure`. If it is from the hub, hashes its cached files,
 * fetches the damaged ones again, and opens it once more. */
bd_status bd_hub_reopen(bd_arena *arena, const bd_model_request *request, const bd_resolved_model *resolved,
                        bd_status failure, bd_checkpoint **out);

/* All three steps, for a process on its own. */
bd_status bd_hub_open(bd_arena *arena, const bd_model_request *request, bd_resolved_model *resolved,
                      bd_checkpoint **out);
