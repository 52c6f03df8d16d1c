/* What the files of the reference back end share. The tuned CPU back end borrows what costs too little to tune. */
#pragma once

#include "kernels/backend.h"

/* Elements of any float type. An operand that is broadcast is read at the coordinates `at`, of which there are `dims`.
 */
double bd_element(const bd_tensor *tensor, int64_t index);
double bd_broadcast_element(const bd_tensor *operand, const int64_t *at, int dims, double absent);
void bd_set_element(const bd_tensor *tensor, int64_t index, float value);

/* Rows of any float type, or of e4m3. Writing to a matrix that is absent does nothing. */
void bd_read_row(float *values, const bd_tensor *matrix, int64_t row);
void bd_write_row(const bd_tensor *matrix, int64_t row, const float *values);

double bd_activated(bd_activation activation, double x);

bd_status bd_reference_prepare_linear(bd_backend *backend, bd_call *call);
bd_status bd_reference_linear(bd_backend *backend, const bd_call *call);

bd_status bd_reference_affine(bd_backend *backend, const bd_call *call);
bd_status bd_reference_matmul(bd_backend *backend, const bd_call *call);
bd_status bd_reference_softmax(bd_backend *backend, const bd_call *call);
bd_status bd_reference_rearrange(bd_backend *backend, const bd_call *call); /* TRANSPOSE and SLICE */
bd_status bd_reference_moments(bd_backend *backend, const bd_call *call);
bd_status bd_reference_standardize(bd_backend *backend, const bd_call *call);
bd_status bd_reference_prepare_standardize(bd_backend *backend, bd_call *call);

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
