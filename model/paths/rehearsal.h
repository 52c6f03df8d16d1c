/* A child process has no peers, so graphs that hold NCCL's collectives are checked on the ranks themselves. */
#pragma once

#include "model/model.h"

/* Collective, once loaded. If a replay differs from the same batch run plainly, the model is loaded again without
 * graphs, with a notice. */
bd_status bd_model_rehearse(bd_model *model, const bd_session *session);
