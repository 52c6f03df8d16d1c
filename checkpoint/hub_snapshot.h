/* Fills the cache's snapshot of one model with the files that its description asks for. */
#pragma once

#include "checkpoint/hub.h"
#include "checkpoint/hub_cache.h"

/* Set the first three members, and `distrusts_cache`. */
typedef struct {
  const bd_model_request *request;
  bd_hub_client client;
  bd_hub_cache cache;
  bool distrusts_cache; /* hash the files that it has, and wait for the hub as long as for a new model */

  bool hub_has_commit;
  const char *why_no_hub; /* NULL while the hub may be asked */
  bool asked_for_listing;
  const bd_json *listing;
  bd_buffer doubts; /* the files that are taken to be absent without proof */
  bool doubts_modules;
} bd_hub_snapshot;

/* Learns the revision's commit, or confirms that the hub has the cache's. BD_ERR_MODEL if it has no such model. */
bd_status bd_snapshot_find_commit(bd_hub_snapshot *snapshot, const char *revision);

/* Needs a commit. Fails for a model that is refused, or that the cache and the hub together do not describe. */
bd_status bd_snapshot_fill(bd_hub_snapshot *snapshot);

void bd_snapshot_close(bd_hub_snapshot *snapshot);
