/* A call's workspace, cut into one equal part for each thread. */
#pragma once

#include <omp.h>

#include "kernels/backend.h"

static inline void reserve_per_thread(bd_call *call, size_t bytes) {
  call->workspace_stride = bd_round_up(bytes, 128);
  call->workspace_bytes = call->workspace_stride * omp_get_max_threads();
}

/* Within a team, omp_get_max_threads is that of the next level, so it cannot give the stride. */
static inline void *thread_workspace(const bd_call *call, int thread) {
  return (char *)call->workspace + call->workspace_stride * thread;
}
