/* Each kernel is its formula, with sums in double. */
#include "kernels/reference/reference.h"

#include <math.h>
#include <string.h>

static bd_status gather(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *table = &call->in[BD_X];
  const int32_t *wanted = call->in[BD_X_ROWS].data;
  const float *from = table->data;
  float *out = call->out[0].data;
  const int64_t width = table->shape[1];
  for (int64_t row = 0; row < call->out[0].shape[0]; row++) {
    const int64_t own = wanted[row] - table->origin[0];
    for (int64_t i = 0; i < width; i++)
      out[row * width + i] = own >= 0 && own < table->shape[0] ? from[own * width + i] : 0;
  }
  return BD_OK;
}

/* A bias is a Y that repeats on every row. */
static bd_status add(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *other = &call->in[call->op == BD_OP_BIAS ? BD_BIAS : BD_Y];
  const float *x = call->in[BD_X].data, *y = other->data;
  float *out = call->out[0].data;
  const int64_t count = bd_elements(&call->out[0]), period = bd_elements(other);
  for (int64_t i = 0; i < count; i++) out[i] = x[i] + y[i % period];
  return BD_OK;
}

static double activated(bd_activation activation, double x) {
  switch (activation) {
    case BD_GELU: return x / 2 * (1 + erf(x * M_SQRT1_2));
    case BD_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case BD_RELU: return x < 0 ? 0 : x;
    case BD_TANH: return tanh(x);
    default: return x;
  }
}

static bd_status activate(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const float *x = call->in[BD_X].data;
  float *out = call->out[0].data;
  const int64_t count = bd_elements(&call->out[0]);
  for (int64_t i = 0; i < count; i++) out[i] = activated(call->attributes.activation, x[i]);
  return BD_OK;
}

static bd_status layer_norm(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const float *gamma = call->in[BD_GAMMA].data, *beta = call->in[BD_BETA].data;
  const int64_t width = call->out[0].shape[1];
  for (int64_t row = 0; row < call->out[0].shape[0]; row++) {
    const float *x = (const float *)call->in[BD_X].data + row * width;
    float *out = (float *)call->out[0].data + row * width;
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < width; i++) mean += x[i] / (double)width;
    for (int64_t i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean) / width;
    const double deviation = sqrt(variance + call->attributes.epsilon);
    for (int64_t i = 0; i < width; i++) out[i] = (x[i] - mean) / deviation * gamma[i] + beta[i];
  }
  return BD_OK;
}

static double dot(const float *a, const float *b, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
  return sum;
}

static bd_status linear(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const float *x = call->in[BD_X].data, *weight = call->in[BD_WEIGHT].data;
  float *out = call->out[0].data;
  const int64_t rows = call->out[0].shape[0], width = call->out[0].shape[1], depth = call->in[BD_X].shape[1];
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < width; column++)
      out[row * width + column] = dot(x + row * depth, weight + column * depth, depth);
  return BD_OK;
}

static bd_status prepare_attention(bd_backend *backend, bd_call *call) {
  (void)backend;
  call->workspace_bytes = call->attributes.longest * sizeof(double);
  return BD_OK;
}

/* One query of one head. `keys` and `values` point at the sequence's first token. */
static void attend(const bd_call *call, const float *query, const float *keys, const float *values, int64_t length,
                   float *out) {
  const int64_t stride = call->in[BD_X].shape[1], head_size = call->attributes.head_size;
  double *weights = call->workspace, largest = -INFINITY, total = 0;
  for (int64_t key = 0; key < length; key++) {
    weights[key] = dot(query, keys + key * stride, head_size) * call->attributes.score_scale;
    largest = fmax(largest, weights[key]);
  }
  for (int64_t key = 0; key < length; key++) total += weights[key] = exp(weights[key] - largest);
  for (int64_t i = 0; i < head_size; i++) {
    double sum = 0;
    for (int64_t key = 0; key < length; key++) sum += weights[key] * values[key * stride + i];
    out[i] = sum / total;
  }
}

static bd_status attention(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int32_t *offsets = call->in[BD_OFFSETS].data;
  const float *qkv = call->in[BD_X].data;
  float *out = call->out[0].data;
  const int64_t width = call->out[0].shape[1];
  for (int64_t s = 0; s + 1 < call->in[BD_OFFSETS].shape[0]; s++) {
    const float *first = qkv + offsets[s] * 3 * width;
    for (int64_t token = offsets[s]; token < offsets[s + 1]; token++)
      for (int64_t head = 0; head < width; head += call->attributes.head_size)
        attend(call, qkv + token * 3 * width + head, first + width + head, first + 2 * width + head,
               offsets[s + 1] - offsets[s], out + token * width + head);
  }
  return BD_OK;
}

static bd_status top_k(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *logits = &call->in[BD_X];
  const int k = call->attributes.k;
  for (int64_t row = 0; row < logits->shape[0]; row++) {
    float *candidates = (float *)call->out[0].data + row * bd_candidates_width(k);
    bd_candidates_clear(candidates, k);
    bd_candidates_offer(candidates, k, (const float *)logits->data + row * logits->shape[1], logits->shape[1],
                        logits->origin[1]);
  }
  return BD_OK;
}

bd_status bd_host_connect(bd_backend *backend, const bd_group *group, bd_collectives **out) {
  (void)backend;
  return bd_mpi_collectives(group, out);
}

static void close_backend(bd_backend *backend) { (void)backend; }

bd_status bd_reference_open(bd_backend **out) {
  static bd_backend backend = {
      .name = "reference",
      .description = "plain loops on one thread",
      .device = &bd_host,
      .dtypes = 1U << BD_F32,
      .default_dtype = BD_F32,
      .plain_only = true,
      .kernels =
          {
              [BD_OP_GATHER] = {.run = gather},
              [BD_OP_ADD] = {.run = add},
              [BD_OP_BIAS] = {.run = add},
              [BD_OP_ACTIVATION] = {.run = activate},
              [BD_OP_LAYER_NORM] = {.run = layer_norm},
              [BD_OP_LINEAR] = {.run = linear},
              [BD_OP_ATTENTION] = {.prepare = prepare_attention, .run = attention},
              [BD_OP_POOL] = {.run = bd_reference_pool},
              [BD_OP_NORMALIZE] = {.run = bd_reference_normalize},
              [BD_OP_TOP_K] = {.run = top_k},
              [BD_OP_MERGE_TOP_K] = {.prepare = bd_reference_prepare_merge_top_k, .run = bd_reference_merge_top_k},
          },
      .connect = bd_host_connect,
      .close = close_backend,
  };
  *out = &backend;
  return BD_OK;
}
