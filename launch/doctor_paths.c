#include "launch/doctor_paths.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/printable.h"
#include "base/words.h"
#include "model/arithmetic.h"
#include "model/paths/qualify.h"

/* Enough for every multiprocessor to have work. */
enum { TINY_TOKENS_PER_MULTIPROCESSOR = 32 };

static void print_report(const char *name, const bd_path_report *report, const char *use) {
  static const char *const verdicts[] = {
      [BD_RIGHT] = "right", [BD_WRONG] = "WRONG", [BD_FAILED] = "FAILS", [BD_HUNG] = "HANGS"};
  if (report->outcome == BD_UNTRIED) return;
  printf("  %-6s%-18s", verdicts[report->outcome], name);
  if (report->outcome != BD_RIGHT) {
    printf("%s\n", bd_printable(report->cause).text);
    return;
  }
  printf("error %.1e", report->error);
  for (int size = 0; size < BD_TIMED_SIZES; size++)
    printf(" %9.3f ms %5.2fx", 1e3 * report->seconds[size], report->speedup[size]);
  printf("  %s\n", use);
}

static void print_verdict(const bd_model *model, const bd_session *session, const bd_path_verdict *v, double seconds) {
  printf("Paths for %s in %s at tp %d, tried in %s.\n", bd_printable(session->options.name).text,
         session->numerics.name, model->layout.tp, bd_time_in_words(seconds).text);
  printf("Each joins the best set before it. Times are of two layers, on a full batch and on one row:\n");
  print_report("plain", &v->plain, v->choice.paths ? "" : "taken");
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++)
    print_report(bd_gpu_path_name(path), &v->candidates[path], v->choice.paths & BD_ONLY(path) ? "taken" : "no gain");
  fflush(stdout); /* The kernels' checks may yet hang. */
}

static bd_status qualify(bd_session *session, bd_path_verdict *verdict) {
  bd_model model;
  bd_status status;
  BD_TRY(bd_model_open(&model, session, BD_EMBED, false));
  BD_TRY(bd_resolve_numerics(session, &model));
  BD_TRY(bd_model_compile(&model, session, session->world.size, 0));
  const double since = bd_now();
  BD_TRY(bd_model_qualify_afresh(&model, session, verdict));
  if (session->world.rank == 0) print_verdict(&model, session, verdict, bd_now() - since);
done:
  bd_model_close(&model);
  return status == BD_OK ? bd_session_use_paths(session, (bd_path_choice){0}) : status;
}

bd_status bd_doctor_paths(bd_session *session, bd_path_findings *out) {
  const bd_gpu *gpu = session->backend->gpu;
  const bd_path_override *override = &session->path_override;
  const bd_path_set open = gpu->offered & ~override->forced & ~override->forbidden;
  *out = (bd_path_findings){0};
  if (!bd_sum(&session->world, open != 0)) return BD_OK;
  bd_model_options *options = &session->options;
  if (!options->name && !options->max_batch_tokens)
    options->max_batch_tokens = (int64_t)TINY_TOKENS_PER_MULTIPROCESSOR * gpu->multiprocessors;
  if (!options->name) options->name = "random:tiny";
  bd_path_verdict verdict;
  BD_CHECK(qualify(session, &verdict));
  out->plain_is_faulty = bd_sum(&session->world, verdict.plain.outcome != BD_RIGHT);
  const bd_path_set sound = open & ~bd_faulty_paths(&verdict) & ~BD_TILE_PATHS;
  out->usable = out->plain_is_faulty ? 0 : bd_common_paths(&session->world, sound);
  return BD_OK;
}
