/* One model's folder in huggingface_hub's cache:
 *   blobs/ETAG              the bytes of a file
 *   snapshots/COMMIT/NAME   a relative link to a blob
 *   refs/REVISION           the commit that a branch or tag stood for
 *   .no_exist/COMMIT/NAME   a mark: the model has no such file. Ours has text in it; an empty one may rest on a bare
 * 404 trees/COMMIT.json       all its files; only huggingface_hub writes this Nothing is written unless something was
 * fetched or learned. */
#pragma once

#include "base/json.h"
#include "checkpoint/hub_client.h"

typedef struct {
  bd_arena *arena;
  const char *folder, *locks;
  const char *commit, *snapshot; /* NULL until a commit is chosen */
  const bd_json *tree;
} bd_hub_cache;

typedef enum {
  BD_FILE_CACHED,
  BD_FILE_DAMAGED,
  BD_FILE_NOT_FETCHED,
  BD_FILE_ABSENT,      /* from the model */
  BD_FILE_SAID_ABSENT, /* by an empty mark */
  BD_FILE_UNKNOWN,
} bd_file_state;

/* Chooses the commit too, if `revision` is one or the cache knows it. */
bd_status bd_hub_cache_open(bd_arena *arena, const char *root, const char *model, const char *revision,
                            bd_hub_cache *out);

bd_status bd_hub_cache_choose(bd_hub_cache *cache, const char *commit);

/* Finds damage only if it `hashes` the file. */
bd_status bd_hub_cache_look(const bd_hub_cache *cache, const char *name, bool hashes, bd_file_state *out);

/* Downloads the file, unless its blob is there or another process brings it, and links it into the snapshot. Either
 * way it has the hash that the hub states. Without symbolic links, the snapshot gets the file itself. */
bd_status bd_hub_cache_add(const bd_hub_cache *cache, bd_hub_client *client, const char *name, const bd_hub_file *file);

/* These two only save later requests, so a cache that cannot be written is no error. */
void bd_hub_cache_note_absence(const bd_hub_cache *cache, const char *name);
void bd_hub_cache_note_revision(const bd_hub_cache *cache, const char *revision);
