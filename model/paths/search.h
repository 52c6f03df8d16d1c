/* Finds the fastest set of a GPU's paths that is right, by adding one at a time to the best set so far. */
#pragma once

#include "model/paths/messages.h"

typedef struct {
  bd_path_workload workload;
  bd_path_set candidates;
  bool for_latency;
} bd_path_question;

/* Unless the plain path is right, the choice is empty. */
typedef struct {
  bd_path_choice choice;
  bd_path_report plain, candidates[BD_GPU_PATHS];
} bd_path_verdict;

/* Local. */
void bd_search_paths(const bd_path_question *question, bd_path_verdict *out);

static inline bool bd_is_fault(const bd_path_report *report) {
  return report->outcome != BD_UNTRIED && report->outcome != BD_RIGHT;
}

/* The candidates with a fault, and those that build on them. */
bd_path_set bd_faulty_paths(const bd_path_verdict *verdict);

/* "is wrong", "fails" or "hangs". */
const char *bd_fault_in_words(const bd_path_report *report);
