/* The rows on which --dtype auto tries a model. */
#pragma once

#include "model/model.h"

enum { BD_LONGEST_TRIAL_ROW = 32 };

/* About 1,500 tokens of very short rows, in the form that the model's task takes. They lie in `arena`. */
bd_status bd_trial_rows(const bd_model *model, bd_arena *arena, bd_sequences *out);
