#include "checkpoint/hub_snapshot.h"

#include <string.h>

#include "base/file.h"
#include "checkpoint/description.h"
#include "checkpoint/names.h"

bd_status bd_snapshot_find_commit(bd_hub_snapshot *s, const char *revision) {
  static const char *const telling[] = {"config.json", "modules.json"};
  if (s->cache.commit) revision = s->cache.commit;
  for (size_t i = 0; i < BD_COUNT(telling) && !s->hub_has_commit; i++) {
    bd_hub_file file;
    BD_CHECK(bd_hub_ask(&s->client, revision, telling[i], &file));
    s->hub_has_commit = file.commit != NULL;
    if (file.commit && !s->cache.commit) BD_CHECK(bd_hub_cache_choose(&s->cache, file.commit));
  }
  if (s->hub_has_commit) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s has no model %s with a config.json at revision %s (HTTP 404)",
                 s->client.settings->endpoint, s->client.model, revision);
}

/* The cache may do without the hub, so at first a hub that does not answer is not waited for. */
static bd_status contact_hub(bd_hub_snapshot *s) {
  if (s->client.settings->offline) s->why_no_hub = "HF_HUB_OFFLINE is set";
  if (s->why_no_hub) return BD_OK;
  s->client.is_hasty = !s->distrusts_cache;
  const bd_status status = bd_snapshot_find_commit(s, NULL);
  s->client.is_hasty = false;
  return status == BD_OK ? BD_OK : bd_arena_printf(s->client.arena, &s->why_no_hub, "%s", bd_error());
}

static bd_status doubt(bd_hub_snapshot *s, const char *name) {
  bd_buffer_printf(&s->doubts, "%s%s", s->doubts.size ? ", " : "", name);
  return bd_buffer_status(&s->doubts);
}

static bool is_one_of(const char *name, const char *const *names) {
  while (*names && strcmp(*names, bd_base_name(name)) != 0) names++;
  return *names;
}

static bd_status do_without_hub(bd_hub_snapshot *s, const char *name, bd_file_state state) {
  /* Nearly every model that may have these does, and they decide its token ids. */
  static const char *const usual[] = {"tokenizer_config.json", "sentence_bert_config.json", NULL};
  if (state == BD_FILE_SAID_ABSENT) return BD_OK;
  if (state == BD_FILE_DAMAGED)
    return bd_fail(BD_ERR_MODEL, "%s/%s does not have the hash that the hub stated, and %s", s->cache.snapshot, name,
                   s->why_no_hub);
  if (state == BD_FILE_NOT_FETCHED)
    return bd_fail(BD_ERR_MODEL, "%s lacks %s, and %s", s->cache.snapshot, name, s->why_no_hub);
  if (is_one_of(name, usual))
    return bd_fail(BD_ERR_MODEL, "%s lacks %s, and %s. If the model has no such file, name that folder as the model",
                   s->cache.snapshot, name, s->why_no_hub);
  s->doubts_modules |= strcmp(name, "modules.json") == 0;
  return doubt(s, name);
}

/* Weights are looked for last. Before they are paid for, the rest must load, the tokenizer included. */
static bd_status download(bd_hub_snapshot *s, const char *name, const bd_hub_file *file) {
  if (bd_stem_size(name, ".safetensors") >= 0 || bd_stem_size(name, ".bin") >= 0) {
    bd_checkpoint *rest;
    BD_CHECK(bd_checkpoint_open(s->cache.snapshot, s->request->families, false, &rest));
    bd_checkpoint_close(rest);
  }
  return bd_hub_cache_add(&s->cache, &s->client, name, file);
}

static bool is_unlisted(const bd_hub_snapshot *s, const char *name) {
  BD_JSON_EACH (entry, s->listing) {
    const bd_json *listed = bd_json_member(entry, "rfilename");
    if (listed && listed->type == BD_JSON_STRING && strcmp(listed->string.data, name) == 0) return false;
  }
  return s->listing;
}

/* Some mirrors answer every request that they cannot serve with a bare 404. That proves nothing, so the model's list of
 * files decides, or else a second request. */
static bd_status ask(bd_hub_snapshot *s, const char *name, bd_hub_file *file) {
  for (int request = 0; request < 2 && !is_unlisted(s, name); request++) {
    BD_CHECK(bd_hub_ask(&s->client, s->cache.commit, name, file));
    if (file->exists || file->is_surely_absent) return BD_OK;
    if (!s->asked_for_listing) BD_CHECK(bd_hub_list(&s->client, s->cache.commit, &s->listing));
    s->asked_for_listing = true;
  }
  file->is_surely_absent = is_unlisted(s, name);
  return BD_OK;
}

static bd_status fetch(void *context, const char *name) {
  bd_hub_snapshot *s = context;
  bd_file_state state;
  const bool may_replace = s->distrusts_cache && !s->why_no_hub;
  BD_CHECK(bd_hub_cache_look(&s->cache, name, may_replace, &state));
  if (state == BD_FILE_CACHED || state == BD_FILE_ABSENT) return BD_OK;
  BD_CHECK(contact_hub(s));
  if (s->why_no_hub) return do_without_hub(s, name, state);

  bd_hub_file file = {0};
  BD_CHECK(ask(s, name, &file));
  if (state == BD_FILE_DAMAGED) bd_notice("the cached %s of %s is damaged; fetching it again", name, s->client.model);
  if (file.exists) return download(s, name, &file);
  if (state == BD_FILE_NOT_FETCHED || state == BD_FILE_DAMAGED || (s->listing && !file.is_surely_absent))
    return bd_fail(BD_ERR_IO, "%s has %s, but %s does not serve it (HTTP 404)", s->client.model, name,
                   s->client.settings->endpoint);
  if (!file.is_surely_absent) return doubt(s, name);
  bd_hub_cache_note_absence(&s->cache, name);
  return BD_OK;
}

/* transformers fetches a model without its modules.json, and leaves no sign of whether there is one. */
static bd_status require_modules(const bd_hub_snapshot *s, const bd_config *config) {
  const bool needs_scoring = s->request->needs_scoring && !config->states_rerank_scoring;
  if (!s->doubts_modules || !(s->request->needs_pooling || needs_scoring)) return BD_OK;
  return bd_fail(BD_ERR_MODEL,
                 "the cache cannot tell whether %s has a modules.json, which decides its %s, and %s. Run once with "
                 "the hub in reach, or state %s",
                 s->client.model, needs_scoring ? "scores" : "vectors", s->why_no_hub,
                 needs_scoring ? "--activation" : "--pooling, and --normalize and --max-length if the model has them");
}

bd_status bd_snapshot_fill(bd_hub_snapshot *s) {
  const bd_folder folder = {s->client.arena, s->cache.snapshot, s->request->name, fetch, s};
  bd_description description;
  const bd_status status = bd_describe(&folder, s->request->families, s->request->with_weights, &description);
  if (status != BD_OK && s->why_no_hub && s->doubts.size)
    return bd_fail(status, "the cache lacks %s, and %s, so: %s", s->doubts.data, s->why_no_hub, bd_error());
  BD_CHECK(status);
  BD_CHECK(require_modules(s, &description.config));
  if (s->doubts.size)
    bd_notice("taking %s to have no %s: the cache cannot tell, and %s", s->client.model, s->doubts.data,
              s->why_no_hub ? s->why_no_hub : "the hub answers 404 without a reason");
  return BD_OK;
}

void bd_snapshot_close(bd_hub_snapshot *s) {
  bd_hub_client_close(&s->client);
  bd_buffer_free(&s->doubts);
}
