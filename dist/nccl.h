/* Collectives between GPUs. Part of the CUDA module. */
#pragma once

#include "dist/collectives.h"
#include "dist/gpu_stream.h"
#include "dist/nccl_environment.h"

BD_BEGIN_C

/* Collective, and every rank returns the same status. `stream` outlives the result. */
bd_status bd_nccl_connect(bd_gpu_stream *stream, const bd_gpu_layout *layout, const bd_group *group,
                          bd_collectives **out);

/* Waits for the stream's work. If that needs a peer that fails or stays silent, it abandons the stream. */
bd_status bd_stream_wait(bd_gpu_stream *stream);

/* The same, but only as far as the event, unless that is NULL. */
bd_status bd_event_wait(bd_gpu_stream *stream, cudaEvent_t event);

/* Whether clean-up, which waits with no deadline, is safe. Queued collectives get the usual time, or a few seconds
 * after a run that failed, and then the stream is abandoned. Leaves the last error as it is. */
bool bd_stream_settles(bd_gpu_stream *stream);

BD_END_C
