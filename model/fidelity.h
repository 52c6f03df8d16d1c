/* How far a model's outputs are from those of a more exact run of the same sequences. */
#pragma once

#include "model/whole.h"

/* Starts zeroed. A task gives either vectors, or scores and the choices that follow from them, such as labels. */
typedef struct {
  int64_t rows;
  int64_t vectors, choices, flips;
  double cosines;       /* their sum */
  double worst_vector;  /* the largest 1 - cosine; infinite for a vector that is not finite */
  double worst_score;   /* the largest difference of a probability, or of a logit over max(1, its row's largest) */
  float last_scores[2]; /* of the last row that had only one: got and wanted */
} bd_fidelity;

/* Local. Adds the first `sequences.count` sequences, for which `want` has the outputs. `got` may have more after them.
 */
void bd_compare_outputs(bd_fidelity *f, const bd_model *model, bd_sequences sequences, const bd_outputs *got,
                        const bd_outputs *want);
