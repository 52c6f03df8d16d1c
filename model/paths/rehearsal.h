/* The child process tries graphs with no peers, on seeded weights and one kind of output, and a job's self-check comes
 * before its first replay. So each job first replays a graph of its own program, on its own ranks. */
#pragma once

#include "model/model.h"

/* Collective, once loaded. If a replay differs from the same batch run plainly, the model is loaded again without
 * graphs, with a notice. If it fails, so does this run. Either way, later runs go without graphs. */
bd_status bd_model_rehearse(bd_model *model, const bd_session *session);
