/* Holds --dtype auto to its accuracy: a model is tried against fp32 when it is first used. */
#pragma once

#include "model/model.h"

/* Collective, once the numerics are resolved. Compiles and loads the model for all ranks. Under auto, a model that the
 * session's numerics cannot hold gets the next more exact ones that can, with a notice. */
bd_status bd_model_start(bd_model *model, bd_session *session);

/* Collective. Makes that choice alone, for a model that is not loaded, and so has no hash to find its verdict by. */
bd_status bd_model_try(const bd_model *model, bd_session *session);

typedef struct {
  char fault[160]; /* why the numerics fail the trial; empty if they do not */
  char better[16]; /* the first that pass */
} bd_review;

/* Collective, for a model that is loaded in numerics that earlier work has fixed. */
bd_status bd_model_review(const bd_model *model, const bd_session *session, bd_review *out);

/* Whether auto would try the session's model, and might so change its numerics. */
bool bd_is_on_trial(const bd_session *session);
