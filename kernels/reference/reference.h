/* The reference kernels that cost too little for the tuned CPU back end to need its own. */
#pragma once

#include "kernels/backend.h"

bd_status bd_reference_pool(bd_backend *backend, const bd_call *call);
bd_status bd_reference_normalize(bd_backend *backend, const bd_call *call);
bd_status bd_reference_merge_top_k(bd_backend *backend, const bd_call *call);
bd_status bd_reference_prepare_merge_top_k(bd_backend *backend, bd_call *call);

/* Pools rows `first` to `end` - 1 of the sequence that starts at `x`. */
void bd_pool_rows(bd_pooling mode, const float *x, int64_t first, int64_t end, int64_t width, float *restrict out);

/* `to` may be `from`. */
void bd_normalize_row(float *to, const float *from, int64_t width);

/* Rows of candidates, as operations.h lays them out. Tokens are offered and merged in rising order. */
void bd_candidates_clear(float *candidates, int k);
void bd_candidates_offer(float *candidates, int k, const float *logits, int64_t count, int64_t first_token);
void bd_candidates_merge(float *candidates, int k, const float *other);

bd_status bd_host_connect(bd_backend *backend, const bd_group *group, bd_collectives **out);
