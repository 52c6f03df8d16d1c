/* Settles a session's numerics, from its options, its back end and the model. */
#pragma once

#include "model/model.h"

/* Collective, once the back end is open. Gives all ranks the numerics that --dtype names or, for auto, the fastest.
 * Fails if a rank cannot run them. `model` may be NULL. */
bd_status bd_resolve_numerics(bd_session *session, const bd_model *model);

/* Collective. What --dtype fp32, fp16 or bf16 means for this model on these ranks. */
bd_numerics bd_way_to_run(const bd_session *session, const bd_model *model, bd_dtype dtype);

/* Those numerics, as this model runs them. */
bd_numerics bd_suit_tables(bd_numerics numerics, const bd_model *model);

/* Collective. Whether all ranks' back ends have the kernels for these numerics. */
bool bd_all_can_run(const bd_session *session, const bd_numerics *numerics);
