#include "model/paths/search.h"

#include <math.h>

#include "base/clock.h"
#include "model/paths/child.h"

/* The plain path's turn includes starting CUDA, and perhaps compiling PTX. A candidate's is timed against that. */
enum { PLAIN_DEADLINE_SECONDS = 180, SHORTEST_DEADLINE_SECONDS = 5, DEADLINE_IN_PLAIN_TURNS = 10 };

/* The goal's size decides, unless the two are close there. Then both sizes count, and a tie leaves the plainer set. */
static bool is_faster(const bd_path_report *report, bool for_latency) {
  const double close = 0.02, noise = 0.01, at_goal = report->speedup[for_latency ? BD_ONE_ROW : BD_FULL_BATCH];
  if (fabs(at_goal - 1) > close) return at_goal > 1;
  return report->speedup[BD_FULL_BATCH] * report->speedup[BD_ONE_ROW] > 1 + noise;
}

static bd_path_choice with_path(bd_path_choice choice, bd_gpu_path path) {
  if (BD_ONLY(path) & BD_TILE_PATHS) choice.paths &= ~BD_TILE_PATHS;
  choice.paths |= bd_path_with_needs(path);
  choice.forced = BD_ONLY(path) & BD_ONLY(BD_PATH_TUNED_ALGORITHMS); /* which fills its table */
  return choice;
}

bd_path_set bd_faulty_paths(const bd_path_verdict *verdict) {
  bd_path_set faulty = 0;
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++)
    if (bd_is_fault(&verdict->candidates[path]) || bd_path_with_needs(path) & faulty) faulty |= BD_ONLY(path);
  return faulty;
}

const char *bd_fault_in_words(const bd_path_report *report) {
  static const char *const words[] = {[BD_WRONG] = "is wrong", [BD_FAILED] = "fails", [BD_HUNG] = "hangs"};
  return words[report->outcome];
}

typedef struct {
  const bd_path_question *question;
  bd_path_verdict *verdict;
  bd_child child;
  double deadline;
} search;

/* A new child first checks the plain path. */
static bool has_sound_child(search *s) {
  if (s->child.pid) return true;
  const bd_path_workload *workload = &s->question->workload;
  const double since = bd_now();
  s->verdict->plain = bd_child_ask(&s->child, workload, sizeof *workload, PLAIN_DEADLINE_SECONDS).report;
  s->deadline = fmax(SHORTEST_DEADLINE_SECONDS, DEADLINE_IN_PLAIN_TURNS * (bd_now() - since));
  return s->verdict->plain.outcome == BD_RIGHT;
}

static void try_path(search *s, bd_gpu_path path) {
  if (!has_sound_child(s)) return;
  bd_path_choice *best = &s->verdict->choice;
  const bd_path_contest contest = {*best, with_path(*best, path)};
  const bd_path_reply reply = bd_child_ask(&s->child, &contest, sizeof contest, s->deadline);
  s->verdict->candidates[path] = reply.report;
  if (reply.report.outcome != BD_RIGHT)
    bd_child_stop(&s->child); /* It may have damaged the incumbent's memory. */
  else if (is_faster(&reply.report, s->question->for_latency))
    *best = (bd_path_choice){contest.candidate.paths, .algorithms = reply.algorithms};
}

void bd_search_paths(const bd_path_question *question, bd_path_verdict *out) {
  *out = (bd_path_verdict){0};
  search s = {question, .verdict = out};
  has_sound_child(&s);
  for (bd_gpu_path path = 0; out->plain.outcome == BD_RIGHT && path < BD_GPU_PATHS; path++) {
    if (!(question->candidates & ~bd_faulty_paths(out) & BD_ONLY(path))) continue;
    try_path(&s, path);
    if (out->candidates[path].outcome == BD_HUNG) try_path(&s, path); /* The host may just have been busy. */
  }
  bd_child_stop(&s.child);
  if (out->plain.outcome != BD_RIGHT) out->choice = (bd_path_choice){0};
}
