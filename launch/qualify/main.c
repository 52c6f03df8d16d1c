/* bert_dist_qualify: checks and times the paths that a rank asks about. model/paths/search.c is the other side. */
#include <math.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "launch/qualify/contestant.h"
#include "model/sequences.h"

/* The variants run twice: with graphs, that is a plain run, a capture and two replays. */
enum { CHECKED_RUNS = 2 * BD_VARIANTS, ROUNDS = 3, MOST_BATCHES_IN_A_TURN = 200 };

static const double turn_seconds = 0.02;

typedef struct {
  bd_path_workload workload;
  bd_arena arena;
  bd_path_batches batches;
  bd_buffer plain[BD_TIMED_SIZES]; /* each variant's vectors */
  int batches_in_a_turn[BD_TIMED_SIZES];
  bd_contestant *incumbent, *candidate;
} arbiter;

/* Of a vector's relative distance. Another token's vector is about 1 away, and docs/paths.md has rounding's figures. */
static double limit_of(const bd_numerics *numerics) {
  if (numerics->products) return 0.25;
  if (numerics->operands == BD_F32) return 1e-4;
  return numerics->operands == BD_F16 ? 1e-2 : 4e-2;
}

static void compare(const bd_model *model, const float *got, const float *want, int64_t rows, bd_path_report *report) {
  const int64_t width = bd_model_width(model) / BD_VECTORS_IN_A_ROW;
  for (int64_t i = 0; i < rows * BD_VECTORS_IN_A_ROW * width; i += width)
    report->error = fmax(report->error, bd_relative_distance(got + i, want + i, width, 0));
}

static void judge_error(const bd_contestant *c, const char *yardstick, bd_path_report *report) {
  if (report->error <= limit_of(&c->session.numerics)) return;
  report->outcome = BD_WRONG;
  if (isfinite(report->error))
    snprintf(report->cause, sizeof report->cause, "a row is %.3g%% off %s's", 100 * report->error, yardstick);
  else
    snprintf(report->cause, sizeof report->cause, "a row is not finite");
}

/* The CPU computes the two single rows, which the full batches also hold: one first, and the other last. */
static bd_status compare_with_cpu(arbiter *a, bd_path_report *report) {
  const bd_model *model = &a->incumbent->model;
  const int64_t width = bd_model_width(model), rows = a->batches.of[BD_FULL_BATCH]->count;
  bd_buffer cpu = {0};
  bd_status status;
  BD_TRY(bd_contestant_load(a->candidate, &a->workload, NULL));
  BD_TRY(bd_contestant_run(a->candidate, a->batches.of[BD_ONE_ROW], BD_VARIANTS, &cpu));
  float *want = (float *)cpu.data, *full = (float *)a->plain[BD_FULL_BATCH].data;
  compare(model, (float *)a->plain[BD_ONE_ROW].data, want, BD_VARIANTS, report);
  compare(model, full, want, 1, report);
  compare(model, full + (BD_VARIANTS * rows - 1) * width, want + width, 1, report);
  judge_error(a->incumbent, "the CPU", report);
done:
  bd_contestant_free(a->candidate);
  bd_buffer_free(&cpu);
  return status;
}

static bd_status try_plain(arbiter *a, bd_path_report *report) {
  BD_CHECK(bd_contestant_load(a->incumbent, &a->workload, &(bd_path_choice){0}));
  BD_CHECK(bd_make_path_batches(&a->incumbent->model, &a->arena, &a->batches));
  for (int size = 0; size < BD_TIMED_SIZES; size++) {
    BD_CHECK(bd_contestant_run(a->incumbent, a->batches.of[size], BD_VARIANTS, &a->plain[size]));
    BD_CHECK(bd_contestant_time(a->incumbent, a->batches.of[size], BD_VARIANTS, &report->seconds[size]));
    a->batches_in_a_turn[size] = (int)fmin(ceil(turn_seconds / report->seconds[size]), MOST_BATCHES_IN_A_TURN);
    report->speedup[size] = 1;
  }
  return compare_with_cpu(a, report);
}

/* A data race seldom gives the same bits twice. */
static bd_status check_candidate(arbiter *a, int size, bd_path_report *report) {
  bd_buffer got = {0};
  bd_status status;
  BD_TRY(bd_contestant_run(a->candidate, a->batches.of[size], CHECKED_RUNS, &got));
  const int64_t rows = BD_VARIANTS * a->batches.of[size]->count;
  compare(&a->candidate->model, (float *)got.data, (float *)a->plain[size].data, rows, report);
  judge_error(a->candidate, "the plain path", report);
  if (report->outcome == BD_RIGHT && memcmp(got.data, got.data + got.size / 2, got.size / 2) != 0) {
    report->outcome = BD_WRONG;
    snprintf(report->cause, sizeof report->cause, "the same batch gave two results");
  }
done:
  bd_buffer_free(&got);
  return status;
}

static double median_of(const double v[ROUNDS]) {
  _Static_assert(ROUNDS == 3, "it takes three");
  return fmax(fmin(v[0], v[1]), fmin(fmax(v[0], v[1]), v[2]));
}

/* They take turns, since a card's clock sinks as it warms. */
static bd_status race(arbiter *a, int size, bd_path_report *report) {
  double seconds[ROUNDS], speedups[ROUNDS], to_beat;
  for (int round = 0; round < ROUNDS; round++) {
    BD_CHECK(bd_contestant_time(a->incumbent, a->batches.of[size], a->batches_in_a_turn[size], &to_beat));
    BD_CHECK(bd_contestant_time(a->candidate, a->batches.of[size], a->batches_in_a_turn[size], &seconds[round]));
    speedups[round] = to_beat / seconds[round];
  }
  report->seconds[size] = median_of(seconds);
  report->speedup[size] = median_of(speedups);
  return BD_OK;
}

static bool is_on(const bd_contestant *c, const bd_path_choice *choice) {
  return c->session.backend && c->session.backend->gpu->choice.paths == choice->paths;
}

/* It is the last one, the last candidate or, in a process that replaces a failed one, neither. */
static bd_status seat_incumbent(arbiter *a, const bd_path_choice *choice) {
  if (is_on(a->incumbent, choice)) return BD_OK;
  bd_contestant *former = a->incumbent;
  a->incumbent = a->candidate;
  a->candidate = former;
  if (is_on(a->incumbent, choice)) return BD_OK;
  BD_CHECK(bd_contestant_load(a->incumbent, &a->workload, choice));
  for (int size = 0; size < BD_TIMED_SIZES; size++)
    BD_CHECK(bd_contestant_run(a->incumbent, a->batches.of[size], CHECKED_RUNS, NULL));
  return BD_OK;
}

static bd_status hold_contest(arbiter *a, const bd_path_contest *contest, bd_path_reply *reply) {
  BD_CHECK(seat_incumbent(a, &contest->incumbent));
  BD_CHECK(bd_contestant_load(a->candidate, &a->workload, &contest->candidate));
  for (int size = 0; size < BD_TIMED_SIZES; size++) BD_CHECK(check_candidate(a, size, &reply->report));
  if (reply->report.outcome != BD_RIGHT) return BD_OK;
  for (int size = 0; size < BD_TIMED_SIZES; size++) BD_CHECK(race(a, size, &reply->report));
  reply->algorithms = a->candidate->session.backend->gpu->choice.algorithms;
  return BD_OK;
}

static bool receive(void *message, size_t bytes) {
  return recv(BD_QUALIFIER_SOCKET, message, bytes, 0) == (ssize_t)bytes;
}

static void answer(bd_status status, bd_path_reply *reply) {
  if (status != BD_OK) {
    reply->report.outcome = BD_FAILED;
    reply->report.lacked_memory = status == BD_ERR_MEMORY;
    snprintf(reply->report.cause, sizeof reply->report.cause, "%s", bd_error());
  }
  send(BD_QUALIFIER_SOCKET, reply, sizeof *reply, MSG_NOSIGNAL);
}

int main(void) {
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* A kernel that hangs would otherwise hold the card for ever. */
  signal(SIGUSR1, SIG_IGN);         /* A launcher sends it to a rank's whole group, and it is meant for the job. */
  static bd_contestant contestants[2];
  static arbiter a = {.incumbent = &contestants[0], .candidate = &contestants[1]};
  if (!receive(&a.workload, sizeof a.workload)) {
    fputs(BD_QUALIFIER " is started by bert_dist; `bert_dist doctor` shows what it finds\n", stderr);
    return 2;
  }
  omp_set_num_threads(a.workload.threads);
  bd_path_reply reply = {.report.outcome = BD_RIGHT};
  answer(try_plain(&a, &reply.report), &reply);
  for (bd_path_contest contest; receive(&contest, sizeof contest);) {
    reply = (bd_path_reply){.report.outcome = BD_RIGHT};
    answer(hold_contest(&a, &contest, &reply), &reply);
  }
  return 0;
}
