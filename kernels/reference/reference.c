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
    case BD_SILU: return x / (1 + exp(-x));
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

static bd_status gate(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int64_t width = call->out[0].shape[1], count = bd_elements(&call->out[0]);
  float *out = call->out[0].data;
  for (int64_t i = 0; i < count; i++) {
    const float *x = (const float *)call->in[BD_X].data + i / width * 2 * width + i % width;
    out[i] = activated(call->attributes.activation, x[0]) * x[width];
  }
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
    for (int64_t i = 0; i < width && !call->attributes.rms; i++) mean += x[i] / (double)width;
    for (int64_t i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean) / width;
    const double deviation = sqrt(variance + call->attributes.epsilon);
    for (int64_t i = 0; i < width; i++) out[i] = (x[i] - mean) / deviation * gamma[i] + (beta ? beta[i] : 0);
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

static bd_status rotary(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *qkv = &call->in[BD_X];
  const int32_t *positions = call->in[BD_X_ROWS].data;
  const int64_t width = qkv->shape[1], keys = width / (call->attributes.group + 2);
  const int64_t size = call->attributes.head_size, half = size / 2;
  memcpy(call->out[0].data, qkv->data, bd_bytes(qkv));
  for (int64_t token = 0; token < qkv->shape[0]; token++) {
    const float *cosines = (const float *)call->in[BD_Y].data + positions[token] * size, *sines = cosines + half;
    for (int64_t head = 0; head < width - keys; head += size) {
      float *x = (float *)call->out[0].data + token * width + head;
      const float *gamma = call->in[head < width - 2 * keys ? BD_GAMMA : BD_BETA].data;
      const double rms = sqrt(dot(x, x, size) / size + call->attributes.epsilon);
      for (int64_t i = 0; gamma && i < size; i++) x[i] = x[i] / rms * gamma[i];
      for (int64_t i = 0; i < half; i++) {
        const double a = x[i], b = x[half + i];
        x[i] = a * cosines[i] - b * sines[i];
        x[half + i] = b * cosines[i] + a * sines[i];
      }
    }
  }
  return BD_OK;
}

static bd_status prepare_attention(bd_backend *backend, bd_call *call) {
  (void)backend;
  call->workspace_bytes = call->attributes.longest * sizeof(double);
  return BD_OK;
}

/* One query of one head, in the sequence `tokens`. */
static void attend(const bd_call *call, bd_range tokens, int64_t query, int64_t head) {
  const bd_attributes *a = &call->attributes;
  const int64_t stride = call->in[BD_X].shape[1], width = call->out[0].shape[1], size = a->head_size;
  const float *sequence = (const float *)call->in[BD_X].data + tokens.begin * stride, *bias = call->in[BD_BIAS].data;
  const float *keys = sequence + width + head / a->group * size, *values = keys + width / a->group;
  const int64_t first = bd_max(query - a->reach_back, 0), end = bd_min(query + a->reach_ahead + 1, tokens.count);
  double *weights = call->workspace, largest = -INFINITY, total = 0;
  for (int64_t key = first; key < end; key++) {
    weights[key] = dot(sequence + query * stride + head * size, keys + key * stride, size) * a->score_scale;
    if (bias) weights[key] += bias[head * (2 * a->longest - 1) + key - query + a->longest - 1];
    largest = fmax(largest, weights[key]);
  }
  for (int64_t key = first; key < end; key++) total += weights[key] = exp(weights[key] - largest);
  for (int64_t i = 0; i < size; i++) {
    double sum = 0;
    for (int64_t key = first; key < end; key++) sum += weights[key] * values[key * stride + i];
    ((float *)call->out[0].data)[(tokens.begin + query) * width + head * size + i] = sum / total;
  }
}

static bd_status attention(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int32_t *offsets = call->in[BD_OFFSETS].data;
  for (int64_t s = 0; s + 1 < call->in[BD_OFFSETS].shape[0]; s++)
    for (int64_t query = 0; query < offsets[s + 1] - offsets[s]; query++)
      for (int64_t head = 0; head < call->out[0].shape[1] / call->attributes.head_size; head++)
        attend(call, (bd_range){offsets[s], offsets[s + 1] - offsets[s]}, query, head);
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

static bd_status term_weights(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *logits = &call->in[BD_X], *out = &call->out[0];
  const int32_t *offsets = call->in[BD_OFFSETS].data;
  memset(out->data, 0, bd_bytes(out));
  for (int64_t s = 0; s < out->shape[0]; s++) {
    float *own = (float *)out->data + s * out->shape[1] + logits->origin[1];
    bd_pool_rows(BD_POOL_MAX, logits->data, offsets[s], offsets[s + 1], logits->shape[1], own);
    for (int64_t i = 0; i < logits->shape[1]; i++) own[i] = log1p(activated(BD_RELU, own[i]));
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
              [BD_OP_GATE] = {.run = gate},
              [BD_OP_ROTARY] = {.run = rotary},
              [BD_OP_TERM_WEIGHTS] = {.run = term_weights},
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
