/* Where a batch's time goes. In this pass the device finishes each step before the next, and peers meet before each
 * transfer, which then runs to its end. So waiting and communication are told apart, and neither is hidden. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "launch/bench/trial.h"
#include "placement/describe.h"

enum { TIMED_RUNS_PER_PROFILED = 5, MOST_RUNS = 200, MEETING_TAG = BD_LANES };

typedef struct {
  bd_trial *trial;
  bd_rank_figures own;
  bd_kernel_figures *steps; /* one for each of the program's */
  bd_kernel_figures *present;
  double mean_keys; /* the length of the row that the average token is in */
  double since;
} profile;

/* Stands in for a link's collectives. */
typedef struct {
  bd_collectives interface;
  bd_collectives *real;
  profile *profile;
  int link;
} timed_link;

/* A transfer between stages has only two ends. Waits for a message sleep, so a second round brings those level. */
static void meet(const timed_link *self, const bd_transfer *transfer) {
  const bd_group *group = &self->profile->trial->model->links.groups[self->link];
  if (self->link != BD_STAGE_LINK) return (void)bd_sum(group, 0);
  bd_buffer nothing = {0};
  for (int peer = 0; peer < group->size; peer++) {
    for (int round = 0; round < 2 && (transfer->sent[peer].count || transfer->received[peer].count); round++) {
      bd_send(group, (bd_address){peer, MEETING_TAG}, "", 0);
      bd_must(bd_receive(group, (bd_address){peer, MEETING_TAG}, &nothing));
    }
  }
  bd_buffer_free(&nothing);
}

static bd_status transfer_at_once(bd_collectives *collectives, int lane, const bd_transfer *transfer) {
  const timed_link *self = (timed_link *)collectives;
  profile *p = self->profile;
  const uint64_t sent_before = self->real->bytes_sent;
  bd_trial_settle(p->trial);
  const double arrived = bd_now();
  meet(self, transfer);
  const double met = bd_now();
  BD_CHECK(self->real->start(self->real, lane, transfer));
  BD_CHECK(self->real->finish(self->real, lane, transfer));
  bd_trial_settle(p->trial);
  const double seconds = bd_now() - met, sent = self->real->bytes_sent - sent_before;
  p->own.waiting += met - arrived;
  p->own.communication += seconds;
  p->own.sent_bytes += sent;
  if (sent) p->own.sending_seconds += seconds;
  p->present->seconds += seconds;
  p->present->bytes += sent;
  return BD_OK;
}

static bd_status already_finished(bd_collectives *collectives, int lane, const bd_transfer *transfer) {
  (void)collectives, (void)lane, (void)transfer;
  return BD_OK;
}

/* The least that a kernel has to do: its products, and one pass over each operand. */
static void count_work(const profile *p, const bd_step *step, int lane, bd_kernel_figures *kernel) {
  const bd_program *program = &p->trial->model->program;
  const bd_call call = bd_local_call(program->graph, step->node, &program->mesh, &program->sizes[lane]);
  if (bd_operations[call.op].cost == BD_COSTS_NOTHING || bd_is_empty(&call)) return;
  const double results = (double)bd_elements(&call.out[0]), half = p->mean_keys / 2;
  kernel->flops += 2 * (double)bd_elements(&call.in[BD_WEIGHT]) * (double)bd_row_count(&call.in[BD_X]);
  if (bd_operations[call.op].cost == BD_COSTS_ATTENTION)
    kernel->flops += 4 * results * (fmin(call.attributes.reach_back, half) + fmin(call.attributes.reach_ahead, half));
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++)
    kernel->bytes += (double)(bd_is_packed(step, slot) ? step->call.packed_bytes : bd_bytes_read(&call, slot));
  for (int i = 0; i < BD_OUTPUTS; i++) kernel->bytes += (double)bd_bytes(&call.out[i]);
}

static void observe(void *context, const bd_step *step, int lane, bool ends) {
  profile *p = context;
  bd_trial_settle(p->trial);
  p->present = &p->steps[step - p->trial->model->program.steps];
  p->present->calls += ends;
  if (ends && !bd_is_collective(step->node->op)) {
    p->present->seconds += bd_now() - p->since;
    count_work(p, step, lane, p->present);
  }
  p->since = bd_now();
}

static void run_watched(profile *p, int64_t runs) {
  bd_trial *trial = p->trial;
  bd_collectives **collectives = trial->model->links.collectives;
  timed_link links[BD_LINKS];
  for (int i = 0; i < BD_LINKS; i++) {
    links[i] = (timed_link){{.start = transfer_at_once, .finish = already_finished}, collectives[i], p, i};
    if (collectives[i] && !trial->figures->grid.alone) collectives[i] = &links[i].interface;
  }
  trial->model->program.observer = (bd_observer){observe, p};
  bd_sum(&trial->session->world, 0);
  const double start = bd_now();
  trial->idle_seconds = 0;
  bd_trial_run(trial, runs, false, NULL);
  const double end = bd_now();
  p->own.compute = end - start - trial->idle_seconds - p->own.waiting - p->own.communication;
  p->own.waiting += trial->idle_seconds;
  if (trial->figures->scaling == BD_STRONG && trial->figures->grid.dp > 1) {
    bd_sum(&trial->session->world, 0);
    p->own.waiting += bd_now() - end;
  }
  trial->model->program.observer = (bd_observer){0};
  for (int i = 0; i < BD_LINKS; i++) collectives[i] = links[i].real;
}

static void summarise_ranks(const profile *p, int64_t runs, bd_arena *arena) {
  bd_figures *f = p->trial->figures;
  const bd_program *program = &p->trial->model->program;
  const bd_rank_figures own = {p->own.compute / runs,    p->own.communication / runs,   p->own.waiting / runs,
                               p->own.sent_bytes / runs, p->own.sending_seconds / runs, program->weight_bytes,
                               program->activation_bytes};
  const bd_group *mesh = &p->trial->session->world;
  bd_rank_figures *ranks, sum = {0};
  bd_must(BD_NEW(arena, ranks, mesh->size));
  bd_gather_all(mesh, &own, ranks, sizeof own);
  for (const bd_rank_figures *r = ranks; r < ranks + mesh->size; r++) {
    sum.compute += r->compute, sum.communication += r->communication, sum.waiting += r->waiting;
    sum.sent_bytes += r->sent_bytes, sum.sending_seconds += r->sending_seconds;
    f->rank_bytes = fmax(f->rank_bytes, r->weight_bytes + r->activation_bytes);
  }
  const double total = sum.compute + sum.communication + sum.waiting;
  f->compute = sum.compute / total, f->communication = sum.communication / total, f->waiting = sum.waiting / total;
  f->bus_rate = sum.sent_bytes ? sum.sent_bytes / sum.sending_seconds : NAN;
  f->ranks = ranks;
}

/* Products of different shapes reach different rates, so they are kept apart. */
static void name_kernel(const bd_step *step, bd_kernel_figures *kernel) {
  bd_buffer name = {0};
  bd_describe_node(&name, step->node);
  const bd_tensor *weight = &step->call.in[BD_WEIGHT];
  if (bd_present(weight)) bd_buffer_printf(&name, " [%d, %d]", (int)weight->shape[0], (int)weight->shape[1]);
  bd_must(bd_buffer_status(&name));
  snprintf(kernel->name, sizeof kernel->name, "%s", name.data);
  bd_buffer_free(&name);
}

static int slowest_first(const void *a, const void *b) {
  const bd_kernel_figures *x = a, *y = b;
  return (x->seconds < y->seconds) - (x->seconds > y->seconds);
}

static void summarise_kernels(const profile *p, int64_t runs, const bd_peaks *peaks, bd_arena *arena) {
  bd_figures *f = p->trial->figures;
  const bd_program *program = &p->trial->model->program;
  bd_kernel_figures *kernels;
  bd_must(BD_NEW(arena, kernels, program->step_count));
  double total = 0;
  for (int i = 0; i < program->step_count; i++) {
    bd_kernel_figures *step = &p->steps[i], *k = kernels;
    if (f->grid.alone && bd_is_collective(program->steps[i].node->op)) continue;
    name_kernel(&program->steps[i], step);
    while (*k->name && strcmp(k->name, step->name) != 0) k++;
    if (!*k->name) memcpy(kernels[f->kernel_count++].name, step->name, sizeof k->name);
    k->is_collective = bd_is_collective(program->steps[i].node->op);
    k->calls += step->calls / runs, k->seconds += step->seconds / runs;
    k->flops += step->flops / runs, k->bytes += step->bytes / runs;
    total += step->seconds / runs;
  }
  for (bd_kernel_figures *k = kernels; k < kernels + f->kernel_count; k++) {
    k->share = k->seconds / total;
    const double computing = k->flops / peaks->product_rate, moving = k->bytes / peaks->memory_bandwidth;
    k->limit_share = k->is_collective || !k->bytes ? NAN : fmax(computing, moving) / k->seconds;
    k->compute_bound = computing > moving;
  }
  qsort(kernels, f->kernel_count, sizeof *kernels, slowest_first);
  f->kernels = kernels;
}

static double mean_keys(const bd_workload *workload) {
  double pairs = 0;
  for (int64_t row = 0; row < workload->period; row++)
    pairs += pow((double)bd_token_count(bd_workload_rows(workload, (bd_range){row, 1})), 2);
  return pairs / (double)workload->period / bd_workload_mean_length(workload);
}

void bd_trial_profile(bd_trial *trial, const bd_peaks *peaks, bd_arena *arena) {
  const int64_t runs = bd_min(bd_ceil_div(trial->figures->runs, TIMED_RUNS_PER_PROFILED), MOST_RUNS);
  bd_arena scratch = {0};
  profile p = {.trial = trial, .mean_keys = mean_keys(trial->workload)};
  bd_must(BD_NEW(&scratch, p.steps, trial->model->program.step_count));
  run_watched(&p, runs);
  summarise_ranks(&p, runs, arena);
  if (trial->session->world.rank == 0) summarise_kernels(&p, runs, peaks, arena);
  bd_arena_free(&scratch);
}
