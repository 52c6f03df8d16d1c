/* Qualification: which of its paths a GPU takes for a model. It is found once for each kind of card and shape of
 * model, and kept in the user's cache. */
#pragma once

#include "model/model.h"
#include "model/paths/search.h"

/* Collective, between compiling a model and loading it. Puts the back end on the paths that all ranks' verdicts have,
 * and compiles the share again for them. Does nothing on a CPU, or unless the session is one that `qualifies`. */
bd_status bd_model_qualify(bd_model *model, const bd_session *session);

/* Collective. Gives this rank's verdict for a compiled model, and replaces any that was kept.
 * The back end has to be given its paths afterwards. */
bd_status bd_model_qualify_afresh(bd_model *model, const bd_session *session, bd_path_verdict *out);

/* Local. Strikes a path in use from the verdict that is kept, if there is one. */
void bd_rule_out(const bd_gpu *gpu, bd_gpu_path path, bd_path_outcome outcome, const char *cause);

/* Collective. The paths that every rank has. */
bd_path_set bd_common_paths(const bd_group *world, bd_path_set own);

/* Collective, with nothing loaded. Adds the forced paths to the choice, and takes it. */
bd_status bd_session_use_paths(const bd_session *session, bd_path_choice choice);
