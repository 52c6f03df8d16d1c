/* A job from start to end: set-up, the run, and agreeing on how it went. */
#include "launch/job/job.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/clock.h"
#include "dist/watchdog.h"
#include "dist/world.h"
#include "launch/commands.h"
#include "launch/console.h"
#include "launch/job/numerics.h"
#include "launch/job/report.h"
#include "launch/job/station.h"
#include "launch/output/workshop.h"
#include "launch/parquet/parquet.h"
#include "launch/tasks/tasks.h"

enum { MOST_WORKERS = 16, TOKENIZE_BATCH_TOKENS = 32768, CHUNK_BYTES_PER_BATCH_TOKEN = 12 };

static atomic_bool asked_to_stop;

static void note_stop(int signal_number) { asked_to_stop = signal_number != 0; }

void bd_job_stop_on(int signal_number) {
  sigaction(signal_number, &(struct sigaction){.sa_handler = note_stop, .sa_flags = SA_RESTART}, NULL);
}

bool bd_job_asked_to_stop(void) { return asked_to_stop; }

static bd_status stopped(void) { return bd_fail(BD_ERR_IO, "stopped by SIGUSR1"); }

static bd_status check_stop(void) { return asked_to_stop ? stopped() : BD_OK; }

/* Collective. Runs a step that works on files, on the ranks that take part, and agrees on how it went. */
static bd_status file_step(bd_job *job, bool takes_part, bd_status (*step)(bd_job *job)) {
  bd_watchdog_at_files(takes_part);
  const bd_status status = takes_part ? step(job) : BD_OK;
  bd_watchdog_at_files(false);
  return bd_agree(&job->session->world, status);
}

void bd_job_spent(bd_job *job, bd_stage stage, double *since) {
  const double now = bd_now();
  job->nanoseconds[stage] += (int64_t)(1e9 * (now - *since));
  *since = now;
}

static bd_status check_options(bd_job *job) {
  const bd_options *options = job->options;
  if (!options->inputs.count == !options->texts.count)
    return bd_fail(BD_ERR_USAGE, "%s needs either --input or --text, and not both", bd_command_name(options->command));
  job->shards = 1;
  if (!options->shard) return BD_OK;
  char *slash, *end = NULL;
  const long shard = strtol(options->shard, &slash, 10), shards = *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
  if (slash == options->shard || !end || *end || shard < 0 || shard >= shards || shards > INT32_MAX)
    return bd_fail(BD_ERR_USAGE, "--shard takes I/N with I from 0 to N - 1, not \"%s\"", options->shard);
  job->shard = (int)shard;
  job->shards = (int)shards;
  return BD_OK;
}

static bd_status list_sources(bd_job *job) {
  const bd_list *inputs = &job->options->inputs;
  job->input_bytes = inputs->count ? 0 : -1;
  if (!inputs->count) return BD_OK;
  BD_CHECK(
      bd_list_sources(&job->arena, inputs->items, inputs->count, job->output.path, &job->sources, &job->source_count));
  for (int i = job->shard; i < job->source_count && job->input_bytes >= 0; i += job->shards)
    job->input_bytes = job->sources[i].bytes < 0 ? -1 : job->input_bytes + job->sources[i].bytes;
  return bd_guard_inputs(&job->arena, &job->output, job->sources, job->source_count);
}

/* On rank 0, before the model loads, so that a wrong path costs no time. */
static bd_status check_paths(bd_job *job) {
  const bd_options *options = job->options;
  BD_CHECK(bd_output_choose(&job->arena, options, bd_launched(), &job->output));
  BD_CHECK(list_sources(job));
  job->folder = (bd_folder_job){&job->output, job->sources, job->source_count,
                                job->shard,   job->shards,  .limited = options->limit};
  if (job->output.kind == BD_TO_FOLDER) BD_CHECK(bd_folder_check_sources(&job->arena, &job->folder));
  if (job->shards > job->source_count && options->shard)
    bd_notice("--shard deals out whole files, and there are only %d for %d shards", job->source_count, job->shards);
  BD_CHECK(bd_output_check(&job->output));
  return options->stats ? bd_check_stats_path(&job->output, options->stats) : BD_OK;
}

/* Collective. Only rank 0 is sure to see what kind of thing the output's path names. */
static bd_status agree_on_output(bd_job *job) {
  const bd_group *world = &job->session->world;
  BD_CHECK(file_step(job, world->rank == 0, check_paths));
  bd_path path = "";
  if (world->rank == 0) snprintf(path, sizeof path, "%s", job->output.path);
  bd_broadcast(world, 0, path, sizeof path);
  bd_broadcast(world, 0, &job->output, sizeof job->output);
  if (world->rank) job->output.input_count = 0;
  job->output.check_stop = check_stop;
  job->output.input_options = &job->options->input;
  return bd_agree(world, bd_arena_printf(&job->arena, &job->output.path, "%s", path));
}

/* Whoever then reads a file reports a failure. */
static void *load_arrow(void *unused) {
  bd_parquet_find(&(const bd_parquet_module *){NULL});
  return unused;
}

/* Arrow's libraries load meanwhile. They read the environment, which opening a back end may then change. */
static bd_status open_model(bd_job *job, bool with_weights) {
  const bool needs_arrow = job->source_count && bd_is_named_parquet(job->sources, &job->options->input);
  pthread_t thread;
  if (needs_arrow) bd_start_thread(&thread, load_arrow, NULL);
  const bd_status status = bd_model_open(&job->model, job->session, job->options->command, with_weights);
  if (needs_arrow) pthread_join(thread, NULL);
  return status;
}

/* Collective. A stream's size is not known, and it may be the largest of all. */
static bool is_large(const bd_job *job) {
  enum { LARGE_BYTES = 1 << 20, LARGE_ROWS = 10000 };
  const bd_options *options = job->options;
  bool large = options->inputs.count && (job->input_bytes < 0 || job->input_bytes >= LARGE_BYTES) &&
               (!options->limit || options->limit >= LARGE_ROWS);
  bd_broadcast(&job->session->world, 0, &large, sizeof large);
  return large;
}

static bd_status load_model(bd_job *job, bd_session *session) {
  const bd_options *options = job->options;
  bd_model *model = &job->model;
  const bool computes = options->command != BD_TOKENIZE;
  BD_CHECK(open_model(job, computes));
  if (computes) BD_CHECK(bd_session_open_backend(session));
  session->qualifies = computes && session->backend->gpu && is_large(job);
  BD_CHECK(computes ? bd_job_start_model(job, session) : bd_job_settle_identity(job));
  if (model->embedding.sparse && (job->output.format == BD_NPY || job->output.dtype != BD_F32))
    return bd_fail(BD_ERR_USAGE, "term weights are written in fp32, as JSON lines or Parquet");
  job->output.reads_whole_rows = model->task == BD_TAG;
  return bd_agree(&session->world, bd_example_record(&job->arena, model, &job->output.example));
}

/* A chunk is a few batches. Two workers keep a CPU busy; a GPU needs the host's cores to feed it. */
static void size_the_work(bd_job *job) {
  const bd_session *session = job->session;
  const bool cores_compute = session->backend && session->backend->device->is_host;
  const int64_t batch_tokens = session->backend ? job->model.batch_tokens : TOKENIZE_BATCH_TOKENS;
  job->chunk_bytes = batch_tokens * CHUNK_BYTES_PER_BATCH_TOKEN;
  job->chunk_rows = bd_ceil_div(batch_tokens, BD_FEWEST_MEAN_TOKENS);
  job->workers_per_replica = cores_compute ? 2 : bd_min(session->threads + 1, MOST_WORKERS);
  job->workers_per_replica = bd_max(job->workers_per_replica, bd_min(job->model.mesh.stages / 2 + 2, MOST_WORKERS));
  /* Under --limit the rows have to be the first ones, which only one reader can count. */
  const bool spread = job->output.kind == BD_TO_FOLDER && !job->options->limit;
  job->station_count = spread ? job->model.mesh.size[BD_DATA_AXIS] : 1;
}

static uint64_t hash_sources(const bd_job *job) {
  uint64_t hash = 0;
  for (const bd_source *source = job->sources; source < job->sources + job->source_count; source++)
    hash = XXH3_64bits_withSeed(source->name, strlen(source->name), hash + source->bytes);
  return hash;
}

static bd_status begin_folder(bd_job *job) { return bd_folder_begin(&job->arena, &job->folder); }

static bd_status place_token(bd_job *job) {
  bd_path prefix;
  BD_CHECK(bd_path_printf(prefix, "%s/" BD_DRAFT_PREFIX, job->output.path));
  BD_CHECK(bd_unique_path(job->token, prefix));
  return bd_file_replace(job->token, (bd_text){0});
}

static bd_status find_token(bd_job *job) {
  if (bd_file_exists(job->token)) return BD_OK;
  return bd_fail(BD_ERR_IO, "this host does not see rank 0's %s/, and every replica writes to it", job->output.path);
}

static bd_status remove_token(bd_job *job) { return bd_remove_file(job->token); }

/* Collective. A host may have a folder of its own at the same path, so each looks for a file that is new. */
static bd_status check_folder_is_shared(bd_job *job, bool has_station) {
  const bd_group *world = &job->session->world;
  BD_CHECK(file_step(job, world->rank == 0, place_token));
  bd_broadcast(world, 0, job->token, sizeof job->token);
  const bd_status status = file_step(job, has_station && world->rank, find_token);
  const bd_status removal = file_step(job, world->rank == 0, remove_token);
  return removal == BD_OK ? status : removal;
}

/* Collective. */
static bd_status open_stations(bd_job *job) {
  const bd_group *world = &job->session->world;
  const bool leads = job->model.replica.rank == 0;
  job->requests = bd_group_split(world, !leads);
  job->replies = bd_group_split(world, !leads);
  const bool has_station = leads && job->requests.rank < job->station_count;
  uint64_t rank_0_sources = hash_sources(job);
  bd_broadcast(world, 0, &rank_0_sources, sizeof rank_0_sources);
  BD_CHECK(file_step(job, has_station && world->rank, list_sources));
  bd_status status = BD_OK;
  if (has_station && hash_sources(job) != rank_0_sources)
    status = bd_fail(BD_ERR_INPUT, "this host sees other input files than rank 0, and every replica reads them");
  BD_CHECK(bd_agree(world, status));
  if (job->output.kind == BD_TO_FOLDER) {
    if (job->station_count > 1) BD_CHECK(check_folder_is_shared(job, has_station));
    BD_CHECK(file_step(job, world->rank == 0, begin_folder));
  }
  return bd_agree(world, has_station ? bd_station_open(job, &job->station) : BD_OK);
}

static void stop_other_stations(const bd_job *job) {
  bd_buffer message = {0};
  for (int station = 0; station < job->station_count; station++) {
    bd_compose_message(&message, (bd_header){.kind = BD_STOP});
    bd_call_station(job, station, BD_MAIN_CALLER, &message);
  }
  bd_buffer_free(&message);
}

/* Collective. A station answers calls until every rank's workers are done. */
static void run(bd_job *job) {
  const bd_group *world = &job->session->world;
  const bool serves = job->station && job->requests.size > 1;
  bd_server server = {.job = job};
  const bool forwards = world->rank && job->model.replica.rank == 0;
  if (forwards) bd_forward_notices(job); /* First, since the server's thread opens files too, and may have notices. */
  pthread_t thread;
  if (serves) bd_start_thread(&thread, bd_serve, &server);
  bd_job_work(job);
  if (job->station && bd_station_stopped(job->station)) stop_other_stations(job);
  bd_barrier(world);
  bd_report_to_rank_0(job);
  bd_barrier(world);
  server.stop = true;
  if (serves) pthread_join(thread, NULL);
  if (forwards) bd_forward_notices(NULL);
}

static bd_status end_folder(bd_job *job) { return bd_folder_end(&job->folder, true); }

static bd_status leave_unfinished(bd_job *job) {
  bd_station_close_units(job->station);
  return BD_OK;
}

static bd_status abandon_folder(bd_job *job) { return bd_folder_end(&job->folder, false); }

static bool keeps_work(const bd_job *job) {
  const bd_output *output = &job->output;
  return output->kind == BD_TO_FOLDER ||
         (output->kind == BD_TO_FILE && bd_workshop_has(output, output->path, BD_JOURNAL));
}

/* Collective. The run's own failure is the one to report. */
static bd_status abandon(bd_job *job, bd_status status, int64_t finished_rows) {
  const bd_group *world = &job->session->world;
  char reason[BD_MESSAGE_BYTES];
  snprintf(reason, sizeof reason, "%s", bd_error());
  file_step(job, job->station, leave_unfinished);
  file_step(job, world->rank == 0 && job->output.kind == BD_TO_FOLDER, abandon_folder);
  const uint64_t rows = bd_sum(world, world->rank == 0 && keeps_work(job) ? finished_rows : 0);
  if (!rows || status == BD_ERR_USAGE) return bd_fail(status, "%s", reason);
  return bd_fail(status, "%s; %" PRIu64 " finished rows are kept for the next run", reason, rows);
}

/* Collective. */
static bd_status conclude(bd_job *job) {
  const bd_group *world = &job->session->world;
  const bd_counts counts = world->rank ? (bd_counts){0} : bd_station_progress(job->station).counts;
  const bd_status verdict = bd_job_judge_sample(job);
  if (job->station) bd_station_release(job->station, verdict);
  bool work_left = false;
  bd_status status = bd_agree(world, job->station ? bd_station_outcome(job->station, &work_left) : BD_OK);
  if (status == BD_OK && bd_sum(world, work_left)) status = stopped();
  if (status == BD_OK && bd_sum(world, bd_all_skipped(&counts)))
    status = bd_fail(BD_ERR_INPUT, "every row is bad%s",
                     job->output.kind == BD_TO_FOLDER ? "; the .errors.jsonl files of the output say why" : "");
  if (status != BD_OK) return abandon(job, status, verdict == BD_OK ? counts.rows - counts.skipped : 0);
  BD_CHECK(file_step(job, world->rank == 0 && job->output.kind == BD_TO_FOLDER, end_folder));
  return bd_report_success(job, bd_now() - job->run_started);
}

bd_status bd_run_job(bd_session *session, const bd_options *options) {
  bd_status status = BD_OK;
  bd_job job = {.session = session, .options = options, .started = bd_now()};
  BD_TRY(check_options(&job));
  BD_TRY(agree_on_output(&job));
  BD_TRY(load_model(&job, session));
  size_the_work(&job);
  BD_TRY(open_stations(&job));
  job.run_started = bd_now();
  run(&job);
  BD_TRY(conclude(&job));
done:
  bd_watchdog_at_files(true);
  bd_station_close(job.station);
  bd_folder_release(&job.folder);
  bd_watchdog_at_files(false);
  bd_group_free(&job.requests);
  bd_group_free(&job.replies);
  bd_sample_free(&job.sample);
  bd_model_close(&job.model);
  bd_arena_free(&job.arena);
  return status;
}
