#include "kernels/cuda/tuning.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

_Static_assert(sizeof(cublasLtMatmulAlgo_t) == sizeof((bd_algorithm_table){0}.of->algorithm), "the table holds one");

/* Candidates take turns, since the card's clock drifts. The first round loads their code. */
enum { ROUNDS = 3, LAUNCHES = 4 };

/* A smaller gain over the library's own favourite is noise. */
static const double CLEAR_GAIN = 1.02;

/* An algorithm that the library then refuses takes for ever. */
static bd_status time_candidate(bd_cuda *cuda, const bd_cuda_race *race, int candidate, double *seconds) {
  BD_CHECK(bd_cuda_lap(&cuda->backend, seconds));
  *seconds = INFINITY;
  for (int i = 0; i < LAUNCHES; i++)
    if (race->queue(race->context, &race->candidates[candidate].algo) != CUBLAS_STATUS_SUCCESS) return BD_OK;
  return bd_cuda_lap(&cuda->backend, seconds);
}

static bd_status run_race(bd_cuda *cuda, const bd_cuda_race *race, cublasLtMatmulAlgo_t *winner) {
  double best = INFINITY, seconds;
  for (int turn = 0; turn < ROUNDS * race->count; turn++) {
    const int candidate = turn % race->count;
    BD_CHECK(time_candidate(cuda, race, candidate, &seconds));
    if (candidate > 0) seconds *= CLEAR_GAIN;
    if (seconds >= best) continue;
    best = seconds;
    *winner = race->candidates[candidate].algo;
  }
  return BD_OK;
}

bd_status bd_cuda_fastest_algorithm(bd_cuda *cuda, const bd_cuda_race *race, cublasLtMatmulAlgo_t *out) {
  bd_algorithm_table *table = &cuda->gpu.choice.algorithms;
  uint64_t problem = 0;
  for (size_t i = 0; i < race->problem.size; i++) problem = bd_random_bits(problem, (uint8_t)race->problem.data[i]);
  *out = race->candidates[0].algo;
  for (uint64_t i = 0; i < table->count; i++) {
    if (table->of[i].problem != problem) continue;
    memcpy(out, table->of[i].algorithm, sizeof *out);
    return BD_OK;
  }
  /* This is never inside a capture: a captured run has run before. */
  if (!(cuda->gpu.choice.forced & BD_ONLY(BD_PATH_TUNED_ALGORITHMS)) || table->count == BD_COUNT(table->of))
    return BD_OK;
  BD_CHECK(run_race(cuda, race, out));
  table->of[table->count].problem = problem;
  memcpy(table->of[table->count++].algorithm, out, sizeof *out);
  return BD_OK;
}
