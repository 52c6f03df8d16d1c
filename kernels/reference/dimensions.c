/* The operations that see every dimension, one element at a time. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/e4m3.h"
#include "kernels/reference/reference.h"

double bd_element(const bd_tensor *tensor, int64_t index) {
  if (tensor->dtype == BD_F32) return ((const float *)tensor->data)[index];
  float value;
  bd_convert(&value, BD_F32, (const uint16_t *)tensor->data + index, tensor->dtype, 1);
  return value;
}

void bd_set_element(const bd_tensor *tensor, int64_t index, float value) {
  bd_convert((char *)tensor->data + index * bd_dtype_size(tensor->dtype), tensor->dtype, &value, BD_F32, 1);
}

void bd_read_row(float *values, const bd_tensor *matrix, int64_t row) {
  const int64_t width = bd_row_width(matrix);
  if (matrix->dtype == BD_E4M3) return bd_dequantise_row(values, matrix, row);
  bd_convert(values, BD_F32, (const char *)matrix->data + row * bd_row_bytes(matrix->dtype, width), matrix->dtype,
             width);
}

void bd_write_row(const bd_tensor *matrix, int64_t row, const float *values) {
  if (!bd_present(matrix)) return;
  const int64_t width = bd_row_width(matrix);
  if (matrix->dtype == BD_E4M3) return bd_quantise_row(matrix, row, values);
  bd_convert((char *)matrix->data + row * bd_row_bytes(matrix->dtype, width), matrix->dtype, values, BD_F32, width);
}

static void coordinates_of(const bd_tensor *tensor, int64_t index, int64_t at[BD_MAX_DIMS]) {
  for (int d = tensor->dims - 1; d >= 0; index /= tensor->shape[d--]) at[d] = index % tensor->shape[d];
}

double bd_broadcast_element(const bd_tensor *operand, const int64_t *at, int dims, double absent) {
  if (!bd_present(operand)) return absent;
  int64_t index = 0;
  for (int d = 0; d < operand->dims; d++)
    index = index * operand->shape[d] + (operand->shape[d] == 1 ? 0 : at[dims - operand->dims + d]);
  return bd_element(operand, index);
}

bd_status bd_reference_affine(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *out = call->out;
  for (int64_t i = 0, count = bd_elements(out), at[BD_MAX_DIMS] = {0}; i < count; i++) {
    coordinates_of(out, i, at);
    const double y = bd_broadcast_element(&call->in[BD_Y], at, out->dims, 1);
    const double z = bd_broadcast_element(&call->in[BD_Z], at, out->dims, 0);
    bd_set_element(out, i, bd_element(&call->in[BD_X], i) * call->attributes.score_scale * y + z);
  }
  return BD_OK;
}

bd_status bd_reference_matmul(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *x = &call->in[BD_X], *y = &call->in[BD_Y], *out = call->out;
  const int64_t m = out->shape[out->dims - 2], n = bd_row_width(out), k = bd_row_width(x);
  for (int64_t i = 0, count = bd_elements(out); i < count; i++) {
    const float *row = (const float *)x->data + i / n * k, *column = (const float *)y->data + i / n / m * k * n + i % n;
    double sum = 0;
    for (int64_t j = 0; j < k; j++) sum += (double)row[j] * column[j * n];
    bd_set_element(out, i, sum);
  }
  return BD_OK;
}

bd_status bd_reference_softmax(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *x = &call->in[BD_X];
  const int64_t width = bd_row_width(x);
  for (int64_t first = 0; first < bd_elements(x); first += width) {
    double largest = -FLT_MAX, total = 0;
    for (int64_t i = first; i < first + width; i++) largest = fmax(largest, bd_element(x, i));
    for (int64_t i = first; i < first + width; i++) total += exp(bd_element(x, i) - largest);
    for (int64_t i = first; i < first + width; i++)
      bd_set_element(call->out, i, total == 0 ? 0 : exp(bd_element(x, i) - largest) / total);
  }
  return BD_OK;
}

bd_status bd_reference_rearrange(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_attributes *a = &call->attributes;
  const bd_tensor *x = &call->in[BD_X], *out = call->out;
  const size_t size = bd_dtype_size(x->dtype);
  for (int64_t i = 0, count = bd_elements(out), at[BD_MAX_DIMS] = {0}, from[BD_MAX_DIMS] = {0}; i < count; i++) {
    coordinates_of(out, i, at);
    for (int d = 0; d < out->dims; d++) from[call->op == BD_OP_TRANSPOSE ? a->order[d] : d] = at[d];
    if (call->op == BD_OP_SLICE) from[a->dim] += a->begin;
    int64_t index = 0;
    for (int d = 0; d < x->dims; d++) index = index * x->shape[d] + from[d];
    memcpy((char *)out->data + i * size, (const char *)x->data + index * size, size);
  }
  return BD_OK;
}

/* Which statistic covers element `index` of X. */
static int64_t statistic_of(const bd_call *call, int64_t index) {
  const bd_tensor *x = &call->in[BD_X];
  int64_t at[BD_MAX_DIMS] = {0}, statistic = 0;
  coordinates_of(x, index, at);
  for (int d = 0; d < x->dims; d++)
    if (!(call->attributes.reduced >> d & 1)) statistic = statistic * x->shape[d] + at[d];
  return statistic;
}

static void sum_moments(const bd_call *call, bd_moments *moments) {
  memset(moments, 0, bd_statistic_count(call) * sizeof *moments);
  for (int64_t i = 0, count = bd_elements(&call->in[BD_X]); i < count; i++) {
    const double x = bd_element(&call->in[BD_X], i);
    bd_moments *own = &moments[statistic_of(call, i)];
    own->sum += x;
    own->squares += x * x;
  }
}

bd_status bd_reference_moments(bd_backend *backend, const bd_call *call) {
  (void)backend;
  sum_moments(call, call->out[0].data);
  return BD_OK;
}

bd_status bd_reference_prepare_standardize(bd_backend *backend, bd_call *call) {
  (void)backend;
  call->workspace_bytes = bd_statistic_count(call) * sizeof(bd_moments);
  return BD_OK;
}

bd_status bd_reference_standardize(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *x = &call->in[BD_X];
  const bool given = bd_present(&call->in[BD_WHOLE_MOMENTS]);
  if (!given) sum_moments(call, call->workspace);
  const bd_moments *moments = given ? call->in[BD_WHOLE_MOMENTS].data : call->workspace;
  const double population = bd_population(call);
  for (int64_t i = 0, count = bd_elements(x), at[BD_MAX_DIMS] = {0}; i < count; i++) {
    coordinates_of(x, i, at);
    const bd_moments own = moments[statistic_of(call, i)];
    const double mean = call->attributes.rms ? 0 : own.sum / population;
    const double variance = own.squares / population - mean * mean;
    const double standard = (bd_element(x, i) - mean) / sqrt((variance < 0 ? 0 : variance) + call->attributes.epsilon);
    bd_set_element(call->out, i,
                   standard * bd_broadcast_element(&call->in[BD_GAMMA], at, x->dims, 1) +
                       bd_broadcast_element(&call->in[BD_BETA], at, x->dims, 0));
  }
  return BD_OK;
}
