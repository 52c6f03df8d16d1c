/* Timelines in Chrome's JSON trace format, which Perfetto opens. A rank is a process, and a lane is a thread, since
 * the slices of one thread have to nest. Times are in microseconds. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/printable.h"
#include "launch/bench/trial.h"
#include "placement/describe.h"

enum { CLOCK_ROUNDS = 16 };

/* Before each trial, so that an error in a clock's offset gives no negative time. */
static const double margin_seconds = 1e-3;

typedef struct {
  const bd_step *step;
  int lane;
  double start, end;
} slice;

typedef struct {
  const bd_trial *trial;
  double starts[BD_LANES];
  bd_buffer slices;
} recorder;

static void record(void *context, const bd_step *step, int lane, bool ends) {
  recorder *r = context;
  if (ends) bd_trial_settle(r->trial);
  if (ends) bd_buffer_append(&r->slices, &(slice){step, lane, r->starts[lane], bd_now()}, sizeof(slice));
  r->starts[lane] = bd_now();
}

static double time_on_rank_0(const bd_group *mesh) {
  return 1e-9 * (double)bd_sum(mesh, mesh->rank ? 0 : (uint64_t)(1e9 * bd_now()));
}

/* What to add to this rank's clock to get rank 0's. Rank 0 reads its own between two meetings, so each round bounds
 * the difference from both sides. Where the bounds allow none, as on one host, there is none. */
static double clock_offset(const bd_group *mesh) {
  double least = -INFINITY, most = INFINITY;
  for (int round = 0; round < CLOCK_ROUNDS; round++) {
    const double before = bd_now();
    bd_sum(mesh, 0);
    const double theirs = time_on_rank_0(mesh);
    least = fmax(least, theirs - bd_now());
    most = fmin(most, theirs - before);
  }
  return mesh->rank == 0 || (least <= 0 && most >= 0) ? 0 : (least + most) / 2;
}

/* Rounds both ends alike, so that slices which touch do not overlap. */
static void open_event(bd_buffer *out, int rank, int lane, double start, double end) {
  const double first = round(1e9 * start), last = round(1e9 * end);
  bd_buffer_printf(out, ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f,", rank + 1,
                   rank * BD_LANES + lane + 1, first / 1e3, (last - first) / 1e3);
}

static void append_steps(bd_buffer *out, const recorder *r, double shift) {
  const slice *slices = (const slice *)r->slices.data;
  for (size_t i = 0; i < r->slices.size / sizeof *slices; i++) {
    const bd_node *node = slices[i].step->node;
    const char *value = bd_info(&r->trial->model->graph, node->out[0])->name;
    open_event(out, r->trial->session->world.rank, slices[i].lane, slices[i].start + shift, slices[i].end + shift);
    bd_buffer_printf(out, "\"cat\":\"%s\",\"name\":\"", bd_is_collective(node->op) ? "collective" : "kernel");
    bd_describe_node(out, node);
    bd_buffer_printf(out, "\",\"args\":{\"value\":");
    bd_json_append_name(out, value);
    bd_buffer_printf(out, "}}");
  }
}

void bd_trial_trace(bd_trial *trial, bd_trace *trace) {
  const bd_group *mesh = &trial->session->world;
  const bd_figures *f = trial->figures;
  recorder r = {.trial = trial};
  const double offset = clock_offset(mesh), origin = time_on_rank_0(mesh), start = bd_now();
  trial->model->program.observer = (bd_observer){record, &r};
  bd_trial_run(trial, 1, false, NULL);
  trial->model->program.observer = (bd_observer){0};
  const double end = bd_now();
  bd_must(bd_buffer_status(&r.slices));

  trace->seconds += margin_seconds;
  bd_broadcast(mesh, 0, &trace->seconds, sizeof trace->seconds);
  const double shift = offset - origin + trace->seconds;
  bd_barrier(mesh);
  trace->seconds += bd_now() - origin;
  if (mesh->rank) trace->events.size = 0;
  open_event(&trace->events, mesh->rank, 0, start + shift, end + shift);
  bd_buffer_printf(&trace->events, "\"cat\":\"batch\",\"name\":\"%s, %s %s\"}", bd_grid_label(f->grid).text,
                   bd_shape_label(f->shape).text, bd_scaling_meaning(f->scaling));
  append_steps(&trace->events, &r, shift);
  bd_trial_collect(trial, &trace->events);
  bd_buffer_free(&r.slices);
}

void bd_append_trace(bd_buffer *out, const bd_report *report, const bd_trace *trace) {
  bd_buffer_printf(out, BD_TRACE_OPENING "\"traceEvents\":[");
  for (int rank = 0; rank < report->ranks; rank++) {
    char name[128];
    snprintf(name, sizeof name, "rank %d on %s", rank, report->hosts[rank].host);
    bd_buffer_printf(out, "%s\n{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":", rank ? "," : "",
                     rank + 1);
    bd_json_append_name(out, name);
    bd_buffer_printf(out, "}}");
    for (int lane = 0; lane < BD_LANES; lane++)
      bd_buffer_printf(
          out, ",\n{\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"name\":\"lane %d\"}}",
          rank + 1, rank * BD_LANES + lane + 1, lane);
  }
  bd_buffer_append(out, trace->events.data, trace->events.size);
  bd_buffer_printf(out, "]}\n");
}
