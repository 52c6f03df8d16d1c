/* `bert_dist bench`: token ids to embeddings, for each shape on each mesh. Ranks outside a mesh sleep meanwhile. */
#include <math.h>

#include "dist/hosts.h"
#include "launch/bench/alone.h"
#include "launch/bench/files.h"
#include "launch/commands.h"
#include "model/arithmetic.h"
#include "model/choice.h"
#include "model/paths/qualify.h"
#include "model/trial.h"

enum { SECONDS_ON_ONE_MESH = 2, SECONDS_IN_A_SWEEP = 1, MICRO_BATCHES_PER_STAGE = 2 };

typedef struct {
  const bd_options *options;
  bd_arena arena;
  bd_model model;
  bd_batch_shape shapes[BD_MOST_SHAPES];
  int shape_count;
  bd_buffer grids;
  bd_workload sample, workload;
  bd_rates rates;
  bd_report report;
  bd_trace trace;
} bench;

static size_t grid_count(const bench *b) { return b->grids.size / sizeof(bd_grid); }

static bool wants(const bench *b, bd_scaling scaling) {
  const char *choice = b->options->scaling;
  if (!choice) return scaling == BD_PER_REPLICA;
  return bd_chose(choice, bd_scaling_name(scaling)) || (bd_chose(choice, "both") && scaling != BD_PER_REPLICA);
}

/* The first replica has the most rows. */
static bd_status make_workload(bench *b, bd_batch_shape shape, bd_scaling scaling, bd_grid grid, int64_t *rows) {
  *rows = bd_replica_rows(shape, scaling, grid, 0).count;
  return bd_workload_make(&b->sample, (bd_batch_shape){*rows, shape.length}, b->model.checkpoint->config.vocabulary,
                          &b->workload);
}

/* Collective. For the largest batch that a replica of `grid` gets, on the mesh that the session's options give. */
static bd_status compile(bench *b, bd_session *session, bd_grid grid) {
  bd_status status = BD_OK;
  int64_t tokens = 0, rows;
  for (bd_scaling scaling = 0; scaling < BD_SCALINGS; scaling++) {
    for (int i = 0; wants(b, scaling) && i < b->shape_count; i++) {
      BD_TRY(make_workload(b, b->shapes[i], scaling, grid, &rows));
      tokens = bd_max(tokens, bd_max(bd_workload_most_tokens(&b->workload, rows), rows * BD_FEWEST_MEAN_TOKENS));
    }
  }
done:
  BD_CHECK(bd_agree(&session->world, status));
  return bd_model_compile(&b->model, session, bd_grid_ranks(grid), tokens);
}

static void add_to_report(bench *b, bd_figures f) {
  bd_report *report = &b->report;
  if (!bd_figures_count(report)) bd_print_machine(report);
  const bd_figures *base = bd_baseline(report, &f);
  const bool comparable = grid_count(b) > 1 || bd_grid_ranks(f.grid) == 1;
  f.shared = bd_ranks_share(report->hosts, bd_running_ranks(f.grid));
  f.baseline_ranks = bd_grid_ranks(base->grid);
  f.efficiency = comparable ? f.rate / bd_grid_ranks(f.grid) / (base->rate / f.baseline_ranks) : NAN;
  f.relative_time = comparable ? f.median / base->median : NAN;
  bd_buffer_append(&report->figures, &f, sizeof f);
  bd_must(bd_buffer_status(&report->figures));
  bd_print_newest(report);
}

/* The cost model knows only rows of one length, so it is given the mean. */
static void predict(const bench *b, int64_t replica_rows, bd_figures *f) {
  const int64_t length = llround(bd_workload_mean_length(&b->workload));
  const bd_cost whole = bd_predict(&b->model, &b->rates, (bd_batch_shape){replica_rows, length});
  f->predicted_median = f->grid.alone ? whole.compute : 0;
  for (int i = 0; i < f->micro_batches && !f->grid.alone; i++) {
    const bd_batch_shape shape = {bd_shard(replica_rows, 1, f->micro_batches, i).count, length};
    const bd_cost part = bd_predict(&b->model, &b->rates, shape);
    f->predicted_median += i ? part.period : part.latency;
  }
  f->predicted_rate =
      (double)(bd_batch_rows(f->shape, f->scaling, f->grid) * length) / (f->grid.alone ? whole.compute : whole.period);
}

static void measure(bench *b, const bd_session *session, bd_figures *f) {
  int64_t rows;
  bd_must(make_workload(b, f->shape, f->scaling, f->grid, &rows));
  f->micro_batches = f->grid.pp > 1 ? bd_min(rows, MICRO_BATCHES_PER_STAGE * f->grid.pp) : 1;
  bd_trial trial = {.session = session, .model = &b->model, .figures = f, .workload = &b->workload};
  const double usual_seconds = grid_count(b) > 1 ? SECONDS_IN_A_SWEEP : SECONDS_ON_ONE_MESH;
  bd_trial_time(&trial, b->options->seconds ? b->options->seconds : usual_seconds);
  bd_trial_profile(&trial, &b->report.peaks, &b->arena);
  predict(b, rows, f);
  if (b->options->trace) bd_trial_trace(&trial, &b->trace);
}

static void measure_all(bench *b, const bd_session *session, bd_grid grid) {
  bd_figures figures[BD_MOST_SHAPES];
  for (bd_scaling scaling = 0; scaling < BD_SCALINGS; scaling++) {
    /* On one rank, strong and weak scaling are the same work. */
    const bool repeats = scaling == BD_WEAK && wants(b, BD_STRONG) && bd_grid_ranks(grid) == 1;
    for (int i = 0; wants(b, scaling) && i < b->shape_count; i++) {
      if (scaling == BD_STRONG && b->shapes[i].rows < grid.dp) {
        bd_notice("strong scaling leaves out %s where replicas outnumber its rows", bd_shape_label(b->shapes[i]).text);
        continue;
      }
      if (!repeats) figures[i] = (bd_figures){.grid = grid, .layout = b->model.layout, .shape = b->shapes[i]};
      figures[i].scaling = scaling;
      if (!repeats) measure(b, session, &figures[i]);
      if (session->world.rank == 0) add_to_report(b, figures[i]);
    }
  }
}

/* Collective over the session, whose ranks are the grid's. */
static bd_status run_grid(bench *b, bd_session *session, bd_grid grid) {
  bd_stand_ins stand_ins = {0};
  session->options.tp = grid.tp, session->options.pp = grid.pp;
  bd_status status = compile(b, session, grid);
  const bool cannot_split = status == BD_ERR_MODEL && grid.tp * grid.pp > 1;
  if (status == BD_OK) status = bd_model_qualify(&b->model, session);
  if (status == BD_OK)
    status = grid.alone ? bd_load_alone(&b->model, session, &stand_ins) : bd_model_load(&b->model, session);
  if (status == BD_OK) measure_all(b, session, grid);
  if ((status == BD_ERR_MEMORY || cannot_split) && grid_count(b) > 1) {
    bd_notice("%s is left out: %s", bd_grid_label(grid).text, bd_error());
    status = BD_OK;
  }
  bd_model_unload(&b->model);
  bd_stand_ins_free(&stand_ins, session->backend->device);
  return status;
}

static bd_status sweep(bench *b, const bd_session *whole) {
  for (size_t i = 0; i < grid_count(b); i++) {
    const bd_grid grid = ((bd_grid *)b->grids.data)[i];
    const bool takes_part = whole->world.rank < bd_running_ranks(grid);
    bd_session session = *whole;
    session.world = bd_group_split(&whole->world, takes_part);
    bd_status status = takes_part ? run_grid(b, &session, grid) : BD_OK;
    /* The mesh has agreed on its status, so the message needs no rank's name. */
    char message[BD_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", bd_error());
    bd_broadcast(&whole->world, 0, &status, sizeof status);
    bd_broadcast(&whole->world, 0, message, sizeof message);
    bd_barrier(&whole->world);
    bd_group_free(&session.world);
    if (status != BD_OK) return bd_fail(status, "%s", message);
  }
  return BD_OK;
}

/* One row, and as many as fill a batch of `embed`. */
static bd_status shape_like_a_job(bench *b, bd_session *session) {
  BD_CHECK(bd_model_compile(&b->model, session, session->world.size, 0));
  const int64_t rows = (int64_t)((double)b->model.batch_tokens / b->report.mean_input_tokens);
  b->shapes[b->shape_count++] = (bd_batch_shape){1, b->model.max_length};
  if (rows > 1) b->shapes[b->shape_count++] = (bd_batch_shape){rows, b->model.max_length};
  return BD_OK;
}

static bd_status choose_work(bench *b, bd_session *session, const bd_source *sources, int source_count) {
  const bd_options *options = b->options;
  if (options->shapes || !options->inputs.count) {
    BD_CHECK(bd_parse_shapes(options->shapes ? options->shapes : "1x32,1x128,16x128", b->shapes, &b->shape_count));
    b->model.max_length = 0;
    for (int i = 0; i < b->shape_count; i++) b->model.max_length = bd_max(b->model.max_length, b->shapes[i].length);
    const int longest = bd_longest_row(&b->model.checkpoint->config);
    if (b->model.max_length > longest)
      return bd_fail(BD_ERR_USAGE, "--shapes: a row has at most the model's %d positions", longest);
  }
  if (!options->inputs.count) return BD_OK;
  BD_CHECK(bd_workload_read(&session->world, options, sources, source_count, &b->model, &b->sample));
  b->report.input_rows = b->sample.period;
  b->report.mean_input_tokens = bd_workload_mean_length(&b->sample);
  return options->shapes ? BD_OK : shape_like_a_job(b, session);
}

static bool asks_for_one_mesh(const bd_options *options) {
  return options->model.tp || options->model.pp || options->model.goal;
}

static bd_status choose_grids(bench *b, bd_session *session) {
  const int ranks = session->world.size;
  if (!asks_for_one_mesh(b->options))
    return bd_agree(&session->world, bd_list_grids(b->options, &b->model, ranks, &b->grids));
  BD_CHECK(compile(b, session, (bd_grid){.dp = ranks, .pp = 1, .tp = 1}));
  const bd_layout chosen = b->model.layout;
  if (chosen.tp > 1) {
    session->options.split_tokens = chosen.splits_tokens ? BD_YES : BD_NO;
    session->options.overlap = chosen.overlaps ? BD_YES : BD_NO;
  }
  const bd_grid grid = {.dp = ranks / chosen.pp / chosen.tp, .pp = chosen.pp, .tp = chosen.tp};
  bd_buffer_append(&b->grids, &grid, sizeof grid);
  return bd_agree(&session->world, bd_buffer_status(&b->grids));
}

static bd_status check_paths(bench *b, bd_source **sources, int *count) {
  const bd_list *inputs = &b->options->inputs;
  if (inputs->count) BD_CHECK(bd_list_sources(&b->arena, inputs->items, inputs->count, NULL, sources, count));
  return bd_check_bench_files(&b->arena, b->options, *sources, *count);
}

static bd_status study_machine(bench *b, bd_session *session) {
  BD_CHECK(bd_survey_hosts(&b->arena, session, &b->report.hosts));
  BD_CHECK(bd_measure_rates(session, &b->model.checkpoint->config, &b->rates));
  b->report.peaks = bd_peaks_of(&b->rates);
  b->report.device = session->backend->name;
  b->report.dtype = session->numerics.dtype;
  return BD_OK;
}

static bd_status conclude(const bench *b) {
  if (!bd_figures_count(&b->report)) return bd_fail(BD_ERR_MODEL, "every mesh was left out, so nothing was timed");
  bd_print_kernels(&b->report);
  return bd_write_bench_files(b->options, &b->report, &b->trace);
}

bd_status bd_run_bench(bd_session *session, const bd_options *options) {
  if (asks_for_one_mesh(options) + (options->meshes != NULL) + (options->as_rank_of != NULL) > 1)
    return bd_fail(BD_ERR_USAGE,
                   "choose the meshes in one way: by --meshes, by --as-rank-of, or by --tp, --pp and --goal");
  bd_order_by_host(&session->world);
  const bd_group *world = &session->world;
  bd_status status = BD_OK;
  bench b = {.options = options,
             .report = {.model = options->model.name, .threads = session->threads, .ranks = world->size}};
  bd_source *sources = NULL;
  int source_count = 0;
  BD_TRY(bd_agree(world, world->rank ? BD_OK : check_paths(&b, &sources, &source_count)));
  BD_TRY(bd_model_open(&b.model, session, BD_EMBED, true));
  BD_TRY(bd_session_open_backend(session));
  session->qualifies = true;
  BD_TRY(bd_resolve_numerics(session, &b.model));
  BD_TRY(bd_model_try(&b.model, session));
  BD_TRY(choose_work(&b, session, sources, source_count));
  BD_TRY(choose_grids(&b, session));
  BD_TRY(study_machine(&b, session));
  BD_TRY(sweep(&b, session));
  BD_TRY(bd_agree(world, world->rank ? BD_OK : conclude(&b)));
done:
  bd_model_close(&b.model);
  bd_workload_free(&b.sample);
  bd_workload_free(&b.workload);
  bd_buffer_free(&b.grids);
  bd_buffer_free(&b.report.figures);
  bd_buffer_free(&b.trace.events);
  bd_arena_free(&b.arena);
  return status;
}
