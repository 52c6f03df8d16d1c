#include "checkpoint/hub.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "checkpoint/description.h"
#include "checkpoint/hub_cache.h"
#include "checkpoint/names.h"
#include "checkpoint/random_model.h"

enum { MAX_NAME_BYTES = 96 };

typedef struct {
  const char *name, *revision;
  bd_hub_settings settings;
  bd_hub_client client;
  bd_hub_cache cache;
  bool hub_has_commit;
  bd_buffer doubts; /* offline: the files that the cache neither has nor knows to be absent */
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

/* Learns the commit, or confirms that the hub has the chosen one. Some mirrors answer every request that they cannot
 * serve with a bare 404, which only after this can be taken to mean that the model has no such file. */
static bd_status find_commit(hub_model *model) {
  static const char *const telling[] = {"config.json", "modules.json"};
  const char *revision = model->cache.commit ? model->cache.commit : model->revision;
  for (size_t i = 0; i < BD_COUNT(telling) && !model->hub_has_commit; i++) {
    bd_hub_file file;
    BD_CHECK(bd_hub_ask(&model->client, revision, telling[i], &file));
    model->hub_has_commit = file.commit != NULL;
    if (file.commit && !model->cache.commit) BD_CHECK(bd_hub_cache_choose(&model->cache, file.commit));
  }
  if (model->hub_has_commit) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s has no model %s with a config.json at revision %s (HTTP 404)",
                 model->settings.endpoint, model->name, revision);
}

/* Weights are looked for last. Before they are paid for, the rest must load, the tokenizer included. */
static bd_status download(hub_model *model, const char *name, const bd_hub_file *file) {
  if (bd_stem_size(name, ".safetensors") >= 0 || bd_stem_size(name, ".bin") >= 0) {
    bd_checkpoint *rest;
    BD_CHECK(bd_checkpoint_open(model->cache.snapshot, false, &rest));
    bd_checkpoint_close(rest);
  }
  return bd_hub_cache_add(&model->cache, &model->client, name, file);
}

static bd_status fetch(void *context, const char *name) {
  hub_model *model = context;
  bd_file_state state;
  BD_CHECK(bd_hub_cache_look(&model->cache, name, &state));
  if (state == BD_FILE_CACHED || state == BD_FILE_ABSENT) return BD_OK;
  if (model->settings.offline) {
    if (state == BD_FILE_NOT_FETCHED)
      return bd_fail(BD_ERR_MODEL, "%s lacks %s, and HF_HUB_OFFLINE is set", model->cache.snapshot, name);
    bd_buffer_printf(&model->doubts, "%s%s", model->doubts.size ? ", " : "", name);
    return bd_buffer_status(&model->doubts);
  }

  bd_hub_file file;
  const bd_status status = find_commit(model);
  if (status != BD_OK && state == BD_FILE_UNKNOWN && bd_file_exists(model->cache.snapshot))
    return bd_fail(status, "%s. The cache cannot tell whether %s has %s; to go on without it, set HF_HUB_OFFLINE=1",
                   bd_error(), model->name, name);
  BD_CHECK(status);
  BD_CHECK(bd_hub_ask(&model->client, model->cache.commit, name, &file));
  if (file.exists) return download(model, name, &file);
  if (state == BD_FILE_NOT_FETCHED) return bd_fail(BD_ERR_IO, "cannot fetch %s: HTTP 404", file.url);
  bd_hub_cache_note_absence(&model->cache, name);
  return BD_OK;
}

static bd_status first_contact(hub_model *model) {
  if (!model->settings.offline) return find_commit(model);
  return bd_fail(BD_ERR_MODEL, "the cache at %s has no model %s at revision %s, and HF_HUB_OFFLINE is set",
                 model->settings.cache, model->name, model->revision);
}

static bd_status fill_cache(bd_arena *arena, hub_model *model, const char *argument, bool with_weights) {
  BD_CHECK(bd_hub_settings_read(arena, &model->settings));
  BD_CHECK(bd_hub_cache_open(arena, model->settings.cache, model->name, model->revision, &model->cache));
  const bool is_new_revision = !model->cache.commit;
  if (is_new_revision || !bd_file_exists(model->cache.snapshot)) {
    const bd_status status = first_contact(model);
    if (status != BD_OK) return bd_fail(status, "%s: no such folder exists, and %s", argument, bd_error());
  }

  const bd_folder folder = {arena, model->cache.snapshot, argument, fetch, model};
  bd_description description;
  const bd_status status = bd_describe(&folder, with_weights, &description);
  if (model->doubts.size && status != BD_OK)
    return bd_fail(status, "HF_HUB_OFFLINE is set and the cache lacks %s, so: %s", model->doubts.data, bd_error());
  BD_CHECK(status);
  if (model->doubts.size)
    bd_notice(
        "HF_HUB_OFFLINE is set, and the cache cannot tell whether %s has %s. Going on without: if it has, results "
        "may differ from the model's. One run online settles this",
        model->name, model->doubts.data);
  /* Last, so that a fetch that was cut short never passes for a model when offline. */
  if (is_new_revision) bd_hub_cache_note_revision(&model->cache, model->revision);
  return BD_OK;
}

bd_status bd_hub_resolve(bd_arena *arena, const char *model, bool with_weights, bd_resolved_model *out) {
  bd_status status = BD_OK;
  *out = (bd_resolved_model){model, model};
  bd_folder folder;
  if (bd_is_random_model(model)) return BD_OK;
  const bd_status as_folder = bd_folder_open(arena, model, &folder);
  if (as_folder == BD_OK || bd_file_exists(model)) return as_folder;

  const int name_size = (int)strcspn(model, "@");
  hub_model hub = {.revision = model[name_size] ? model + name_size + 1 : "main"};
  BD_CHECK(bd_arena_printf(arena, &hub.name, "%.*s", name_size, model));
  if (!is_hub_name(hub.name)) return as_folder;
  if (!bd_stays_inside(hub.revision))
    return bd_fail(BD_ERR_USAGE, "%s: what follows the @ is not a branch, a tag or a commit", model);

  hub.client = (bd_hub_client){.arena = arena, .settings = &hub.settings, .model = hub.name};
  BD_TRY(fill_cache(arena, &hub, model, with_weights));
  out->source = hub.cache.snapshot;
  BD_TRY(bd_arena_printf(arena, &out->pinned, "%s@%s", hub.name, hub.cache.commit));
done:
  bd_hub_client_close(&hub.client);
  bd_buffer_free(&hub.doubts);
  return status;
}
