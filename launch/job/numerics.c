#include "launch/job/numerics.h"

#include <string.h>

#include "base/json.h"
#include "dist/watchdog.h"
#include "launch/output/earlier.h"
#include "launch/output/manifest.h"
#include "model/arithmetic.h"
#include "model/trial.h"

typedef struct {
  char dtype[16], numerics[16]; /* as its identity has them; empty if it does not */
} earlier_names;

static void copy_member(char out[16], const bd_json *identity, const char *key) {
  const bd_json *member = bd_json_member(identity, key);
  if (member && member->type == BD_JSON_STRING) snprintf(out, 16, "%s", member->string.data);
}

/* Collective. Only rank 0 gets the `identity`. What cannot be read here is reported when the output is opened. */
static earlier_names find_earlier_work(bd_job *job, bd_text *identity) {
  earlier_names names = {0};
  const bd_json *json;
  bd_watchdog_at_files(true);
  if (job->session->world.rank == 0) *identity = bd_earlier_identity(&job->arena, &job->output);
  bd_watchdog_at_files(false);
  if (identity->size && bd_json_parse(&job->arena, *identity, &json) == BD_OK) {
    copy_member(names.dtype, json, "dtype");
    copy_member(names.numerics, json, "numerics");
  }
  bd_broadcast(&job->session->world, 0, &names, sizeof names);
  return names;
}

/* Collective. False if these ranks cannot run them, or if they are 8 bits, which auto never is. */
static bool take_numerics(const earlier_names *names, const bd_model *model, bd_session *session) {
  const bd_numerics *named = bd_numerics_named(*names->numerics ? names->numerics : names->dtype);
  if (!named || bd_is_8_bit(named->products) || !bd_all_can_run(session, named)) return false;
  session->numerics = bd_suit_tables(*names->numerics ? *named : bd_way_to_run(session, model, named->operands), model);
  return true;
}

/* Collective. Leaves the model loaded only if `*continues`. */
static bd_status load_as_earlier(bd_job *job, bd_session *session, bool *continues) {
  bd_text earlier = {0};
  const earlier_names names = find_earlier_work(job, &earlier);
  if (!take_numerics(&names, &job->model, session)) return BD_OK;
  job->names_numerics = *names.numerics;
  BD_CHECK(bd_model_compile(&job->model, session, session->world.size, 0));
  BD_CHECK(bd_model_deploy(&job->model, session));
  BD_CHECK(bd_job_settle_identity(job));
  *continues = bd_sum(&session->world, earlier.size && bd_same_identity(earlier, job->output.identity) == BD_OK);
  if (!*continues) bd_model_unload(&job->model);
  return BD_OK;
}

/* Collective. */
static bool adds_to_finished_folder(const bd_job *job) {
  const bd_group *world = &job->session->world;
  const bool looks = world->rank == 0 && job->output.kind == BD_TO_FOLDER;
  bd_watchdog_at_files(looks);
  const bool adds = looks && bd_manifest_says_complete(&job->output) && !bd_folder_is_complete(&job->folder, true);
  bd_watchdog_at_files(false);
  return bd_sum(world, adds);
}

/* Collective. Numerics that fail the trial may finish the job that began in them, but start no other. */
static bd_status review_earlier_numerics(const bd_job *job) {
  bd_review review;
  BD_CHECK(bd_model_review(&job->model, job->session, &review));
  if (!*review.fault) return BD_OK;
  if (adds_to_finished_folder(job))
    return bd_fail(BD_ERR_USAGE,
                   "%s, and %s was finished in it; --dtype %s adds to it all the same, and --overwrite redoes it in %s",
                   review.fault, job->output.path, job->session->numerics.dtype, review.better);
  bd_notice("%s, but the job keeps to what it began in; --overwrite starts again in %s", review.fault, review.better);
  return BD_OK;
}

bd_status bd_job_start_model(bd_job *job, bd_session *session) {
  bd_model *model = &job->model;
  BD_CHECK(bd_resolve_numerics(session, model));
  const bd_numerics fastest = session->numerics;
  bool continues = false;
  if (bd_is_auto(&session->options) && !job->output.overwrite) BD_CHECK(load_as_earlier(job, session, &continues));
  if (continues) return review_earlier_numerics(job);
  session->numerics = fastest;
  BD_CHECK(bd_model_start(model, session));
  job->names_numerics = session->numerics.products && strcmp(session->numerics.name, fastest.name) != 0;
  return bd_job_settle_identity(job);
}

bd_status bd_job_judge_sample(bd_job *job) {
  const bd_group *world = &job->session->world;
  if (!bd_is_8_bit(job->session->numerics.products)) return BD_OK;
  job->sample.estimate = bd_estimate_total(&job->sample.estimate, world);
  return bd_agree(world, world->rank ? BD_OK : bd_estimate_check(&job->sample.estimate, job->session, true));
}
