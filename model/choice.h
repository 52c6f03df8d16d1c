/* What lies behind bd_model_compile, for `plan` to show. */
#pragma once

#include "model/cost.h"

typedef struct {
  bd_layout layout;
  size_t bytes; /* of weights and activations, on the fullest rank */
  bool fits;
  bd_cost cost; /* once priced */
} bd_candidate;

typedef struct {
  int ranks;             /* launched or imagined */
  int64_t exact_tokens;  /* as for bd_model_compile */
  const bd_rates *rates; /* NULL for the launched ranks' own, which are measured only if the choice needs them */
  bd_batch_shape shape;  /* zeroed for the goal's own */
} bd_question;

/* Collective. bd_model_compile, for a cluster and a batch that the caller may give. */
bd_status bd_model_choose(bd_model *model, bd_session *session, const bd_question *question);

/* The batch that the goal is judged on, once model->batch_tokens is set. */
bd_batch_shape bd_goal_shape(const bd_model *model, const bd_session *session, int64_t exact_tokens);

/* Collective. Appends every layout that the options allow, the plainest first, and leaves another share compiled.
 * With rates, it prices them for the question's shape. */
bd_status bd_list_candidates(bd_model *model, const bd_session *session, const bd_question *question, bd_buffer *out);

/* Higher is better. For throughput, the tokens a second of all replicas, over a job that fills a pipeline many times.
 */
double bd_merit(const bd_candidate *candidate, const bd_question *question, bool for_latency);
