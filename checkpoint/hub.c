#include "checkpoint/hub.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "checkpoint/folder.h"
#include "checkpoint/hub_snapshot.h"
#include "checkpoint/random_model.h"

enum { MAX_NAME_BYTES = 96 };

/* What a request may stand for. */
typedef struct {
  bd_arena *arena;
  const bd_model_request *request;
  const char *names[2]; /* as given, and then with an owner if it has none */
  size_t name_count;
  const char *revision;
  bd_hub_settings settings;
} hub_model;

/* The hub's rule for an owner or a name. It leaves no way out of the cache, and nothing to escape in a URL. */
static bool is_name_step(const char *step, size_t size) {
  for (size_t i = 0; i < size; i++) {
    const bool is_joint = i > 0 && i + 1 < size && (step[i] == '-' || step[i] == '.') && step[i] != step[i - 1];
    if (!isalnum((unsigned char)step[i]) && step[i] != '_' && !is_joint) return false;
  }
  return size > 0 && size <= MAX_NAME_BYTES;
}

static bool is_hub_name(const char *name) {
  const size_t first = strcspn(name, "/");
  return is_name_step(name, first) && (!name[first] || is_name_step(name + first + 1, strlen(name + first + 1)));
}

static bd_status begin(const hub_model *model, const char *name, const char *cache, bd_hub_snapshot *out) {
  bd_snapshot_close(out);
  *out = (bd_hub_snapshot){model->request, .client = {model->arena, &model->settings, .model = name}};
  return bd_hub_cache_open(model->arena, cache, name, model->revision, &out->cache);
}

static bd_status find_in_caches(const hub_model *model, bd_hub_snapshot *out, bool *found) {
  for (size_t n = 0; n < model->name_count && !*found; n++) {
    for (size_t c = 0; c < model->settings.cache_count && !*found; c++) {
      BD_CHECK(begin(model, model->names[n], model->settings.caches[c], out));
      *found = out->cache.commit && bd_file_exists(out->cache.snapshot);
    }
  }
  return BD_OK;
}

static bd_status find_on_hub(const hub_model *model, bd_hub_snapshot *out) {
  const char *cache = model->settings.caches[0], *first_reason;
  if (model->settings.offline)
    return bd_fail(BD_ERR_MODEL, "the cache at %s has no model %s at revision %s, and HF_HUB_OFFLINE is set", cache,
                   model->names[0], model->revision);
  BD_CHECK(begin(model, model->names[0], cache, out));
  bd_status status = bd_snapshot_find_commit(out, model->revision);
  if (status != BD_ERR_MODEL || model->name_count == 1) return status;

  BD_CHECK(bd_arena_printf(model->arena, &first_reason, "%s", bd_error()));
  BD_CHECK(begin(model, model->names[1], cache, out));
  status = bd_snapshot_find_commit(out, model->revision);
  return status == BD_OK ? BD_OK : bd_fail(status, "%s; and %s", first_reason, bd_error());
}

/* Sets `may_mend` if the failure may come from a damaged cache, or from a hub that was slow to answer. */
static bd_status fill_cache(const hub_model *model, bool distrusts_cache, bd_resolved_model *out, bool *may_mend) {
  bd_status status = BD_OK;
  bd_hub_snapshot snapshot = {0};
  bool was_cached = false;
  BD_TRY(find_in_caches(model, &snapshot, &was_cached));
  if (!was_cached) status = find_on_hub(model, &snapshot);
  if (status != BD_OK) BD_TRY(bd_fail(status, "%s: no such folder exists, and %s", model->request->name, bd_error()));

  snapshot.distrusts_cache = distrusts_cache;
  status = bd_snapshot_fill(&snapshot);
  *may_mend = was_cached && status != BD_OK && !(status == BD_ERR_IO && snapshot.hub_has_commit);
  BD_TRY(status);
  /* Last, so that a fetch that was cut short never passes for a model when offline. */
  if (!was_cached && !bd_is_commit(model->revision)) bd_hub_cache_note_revision(&snapshot.cache, model->revision);
  out->source = snapshot.cache.snapshot;
  BD_TRY(bd_arena_printf(model->arena, &out->pinned, "%s@%s", snapshot.client.model, snapshot.cache.commit));
done:
  bd_snapshot_close(&snapshot);
  return status;
}

static bd_status resolve(bd_arena *arena, const bd_model_request *request, bool distrusts_cache,
                         bd_resolved_model *out) {
  const char *given = request->name;
  *out = (bd_resolved_model){given, given};
  bd_folder folder;
  if (bd_is_random_model(given)) return BD_OK;
  const bd_status as_folder = bd_folder_open(arena, given, &folder);
  if (as_folder == BD_OK || bd_file_exists(given)) return as_folder;

  const int name_size = (int)strcspn(given, "@");
  hub_model model = {arena, request, .name_count = 1, .revision = given[name_size] ? given + name_size + 1 : "main"};
  BD_CHECK(bd_arena_printf(arena, &model.names[0], "%.*s", name_size, given));
  if (!is_hub_name(model.names[0])) return as_folder;
  if (!bd_stays_inside(model.revision))
    return bd_fail(BD_ERR_USAGE, "%s: what follows the @ is not a branch, a tag or a commit", given);
  if (!strchr(model.names[0], '/'))
    BD_CHECK(bd_arena_printf(arena, &model.names[model.name_count++], "%s/%s",
                             request->owner ? request->owner : "sentence-transformers", model.names[0]));
  BD_CHECK(bd_hub_settings_read(arena, &model.settings));

  bool may_mend = false;
  const bd_status status = fill_cache(&model, distrusts_cache, out, &may_mend);
  return may_mend && !distrusts_cache ? fill_cache(&model, true, out, &may_mend) : status;
}

bd_status bd_hub_resolve(bd_arena *arena, const bd_model_request *request, bd_resolved_model *out) {
  return resolve(arena, request, false, out);
}

bd_status bd_hub_reopen(bd_arena *arena, const bd_model_request *request, const bd_resolved_model *resolved,
                        bd_status failure, bd_checkpoint **out) {
  const bool is_from_hub = strcmp(resolved->source, resolved->pinned) != 0;
  if (!is_from_hub) return failure;
  bd_model_request pinned = *request;
  pinned.name = resolved->pinned;
  bd_resolved_model mended;
  BD_CHECK(resolve(arena, &pinned, true, &mended));
  return bd_checkpoint_open(mended.source, request->families, request->with_weights, out);
}

bd_status bd_hub_open(bd_arena *arena, const bd_model_request *request, bd_resolved_model *resolved,
                      bd_checkpoint **out) {
  BD_CHECK(bd_hub_resolve(arena, request, resolved));
  const bd_status status = bd_checkpoint_open(resolved->source, request->families, request->with_weights, out);
  return status == BD_OK ? BD_OK : bd_hub_reopen(arena, request, resolved, status, out);
}
