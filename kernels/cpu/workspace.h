/* A call's workspace, cut into one equal part for each thread. */
#pragma once

#include <omp.h>

#include "kernels/backend.h"

static inline void reserve_per_thread(bd_call *call, size_t bytes) {
  call->workspace_bytes = bd_round_up(bytes, 128) * omp_get_max_threads();
}

static inline void *thread_workspace(const bd_call *call, int thread) {
  return (char *)call->workspace + call->workspace_bytes / omp_get_max_threads() * thread;
}
