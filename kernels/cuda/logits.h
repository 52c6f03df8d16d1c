/* The logits of TOP_K and TERM_WEIGHTS. When fused, they exist for one chunk of rows and vocabulary at a time. */
#pragma once

#include "kernels/cuda/context.h"

BD_BEGIN_C

typedef struct {
  const void *data;  /* [rows.count, stride] */
  const float *bias; /* NULL or [tokens.count], still to be added */
  bd_dtype dtype;
  int64_t stride;
  bd_range rows, tokens; /* within this rank's share */
  int64_t first_own_token;
} bd_cuda_logits;

typedef bd_status bd_cuda_fold(bd_cuda *cuda, const bd_call *call, const bd_cuda_logits *chunk);

bd_status bd_cuda_prepare_logits(bd_backend *backend, bd_call *call);

/* Queues each chunk's product and then its `fold`. A row meets its tokens in order. */
bd_status bd_cuda_fold_logits(bd_cuda *cuda, const bd_call *call, bd_cuda_fold *fold);

BD_END_C
