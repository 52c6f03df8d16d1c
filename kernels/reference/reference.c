/* Each kernel is its formula, with sums in double. */
#include "kernels/reference/reference.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <threads.h>

#include "kernels/reference/widened.h"

double bd_activated(bd_activation activation, double x) {
  switch (activation) {
    case BD_GELU: return x / 2 * (1 + erf(x * M_SQRT1_2));
    case BD_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case BD_RELU: return x < 0 ? 0 : x;
    case BD_TANH: return tanh(x);
    case BD_SILU: return x / (1 + exp(-x));
    default: return x;
  }
}

static double before_norm(const bd_call *call, int64_t row, int64_t column) {
  double sum = bd_broadcast_element(&call->in[BD_BIAS], &column, 1, 0);
  for (int t = 0; t < BD_TERMS; t++) {
    const bd_tensor *term = &call->in[bd_terms[t]], *wanted = &call->in[bd_term_rows[t]];
    const int64_t own = bd_present(wanted) ? ((const int32_t *)wanted->data)[row] - term->origin[0] : row;
    if (bd_present(term) && own >= 0 && own < bd_row_count(term))
      sum += bd_element(term, own * bd_row_width(term) + column);
  }
  return bd_activated(call->attributes.activation, sum);
}

static bd_status prepare_rowwise(bd_backend *backend, bd_call *call) {
  (void)backend;
  call->workspace_bytes = bd_row_width(call->out) * (sizeof(double) + sizeof(float));
  return BD_OK;
}

static bd_status rowwise(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_attributes *a = &call->attributes;
  const bool has_norm = call->op == BD_OP_LAYER_NORM;
  const int64_t width = bd_row_width(call->out);
  double *x = call->workspace;
  float *result = (float *)(x + width);
  for (int64_t row = 0; row < bd_row_count(call->out); row++) {
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < width; i++) x[i] = before_norm(call, row, i);
    for (int64_t i = 0; i < width && has_norm && !a->rms; i++) mean += x[i] / width;
    for (int64_t i = 0; i < width && has_norm; i++) variance += (x[i] - mean) * (x[i] - mean) / width;
    const double deviation = has_norm ? sqrt(variance + a->epsilon) : 1;
    for (int64_t i = 0; i < width; i++)
      result[i] = (x[i] - mean) / deviation * bd_broadcast_element(&call->in[BD_GAMMA], &i, 1, 1) +
                  bd_broadcast_element(&call->in[BD_BETA], &i, 1, 0);
    bd_write_row(&call->out[0], row, result);
    for (int64_t i = 0; i < width && a->keeps_sum; i++) result[i] = x[i];
    bd_write_row(&call->out[1], row, result);
  }
  return BD_OK;
}

static bd_status gate(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int64_t width = call->out[0].shape[1], count = bd_elements(&call->out[0]);
  float *out = call->out[0].data;
  for (int64_t i = 0; i < count; i++) {
    const float *x = (const float *)call->in[BD_X].data + i / width * 2 * width + i % width;
    out[i] = bd_activated(call->attributes.activation, x[0]) * x[width];
  }
  return BD_OK;
}

BD_VECTORISED static double dot(const float *a, const float *b, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
  return sum;
}

static bd_status rotary(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *qkv = &call->in[BD_X];
  const int32_t *positions = call->in[BD_POSITIONS].data;
  const int64_t width = qkv->shape[1], keys = width / (call->attributes.group + 2);
  const int64_t size = call->attributes.head_size, half = size / 2;
  memcpy(call->out[0].data, qkv->data, bd_bytes(qkv));
  for (int64_t token = 0; token < qkv->shape[0]; token++) {
    const float *cosines = (const float *)call->in[BD_ANGLES].data + positions[token] * size, *sines = cosines + half;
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

/* One query of one head of sequence `s`, which is the rows `tokens`. */
static void attend(const bd_call *call, int64_t s, bd_range tokens, int64_t query, int64_t head) {
  const bd_attributes *a = &call->attributes;
  const int64_t stride = bd_row_width(&call->in[BD_X]), width = bd_row_width(call->out), size = a->head_size;
  const float *sequence = (const float *)call->in[BD_X].data + tokens.begin * stride, *bias = call->in[BD_BIAS].data;
  const float *queries = sequence + (a->interleaved ? 3 : 1) * head * size;
  const float *keys = a->interleaved ? queries + size : sequence + width + head / a->group * size;
  const float *values = keys + (a->interleaved ? size : width / a->group);
  const int64_t first = bd_max(query - a->reach_back, 0), end = bd_min(query + a->reach_ahead + 1, tokens.count);
  double *weights = call->workspace, largest = -FLT_MAX, total = 0;
  for (int64_t key = first; key < end; key++) {
    weights[key] = dot(queries + query * stride, keys + key * stride, size) * a->score_scale;
    if (bias) weights[key] += bias[head * (2 * a->longest - 1) + key - query + a->longest - 1];
    weights[key] += bd_broadcast_element(&call->in[BD_SCORE_MASK], (const int64_t[]){s, head, query, key}, 4, 0);
    largest = fmax(largest, weights[key]);
  }
  for (int64_t key = first; key < end; key++) total += weights[key] = exp(weights[key] - largest);
  for (int64_t i = 0; i < size; i++) {
    double sum = 0;
    for (int64_t key = first; key < end; key++) sum += weights[key] * values[key * stride + i];
    ((float *)call->out[0].data)[(tokens.begin + query) * width + head * size + i] = total == 0 ? 0 : sum / total;
  }
}

static bd_status attention(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int32_t *offsets = bd_present(&call->in[BD_OFFSETS]) ? call->in[BD_OFFSETS].data : NULL;
  const int64_t longest = call->attributes.longest;
  const int64_t sequences = offsets ? call->in[BD_OFFSETS].shape[0] - 1 : bd_row_count(call->out) / longest;
  for (int64_t s = 0; s < sequences; s++) {
    const bd_range tokens =
        offsets ? (bd_range){offsets[s], offsets[s + 1] - offsets[s]} : (bd_range){s * longest, longest};
    for (int64_t query = 0; query < tokens.count; query++)
      for (int64_t head = 0; head < bd_row_width(call->out) / call->attributes.head_size; head++)
        attend(call, s, tokens, query, head);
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

static bd_status term_weights(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *logits = &call->in[BD_X], *out = &call->out[0];
  const int32_t *offsets = call->in[BD_OFFSETS].data;
  memset(out->data, 0, bd_bytes(out));
  for (int64_t s = 0; s < out->shape[0]; s++) {
    float *own = (float *)out->data + s * out->shape[1] + logits->origin[1];
    bd_pool_rows(BD_POOL_MAX, logits->data, offsets[s], offsets[s + 1], logits->shape[1], own);
    for (int64_t i = 0; i < logits->shape[1]; i++) own[i] = log1p(bd_activated(BD_RELU, own[i]));
  }
  return BD_OK;
}

bd_status bd_host_connect(bd_backend *backend, const bd_group *group, bd_collectives **out) {
  (void)backend;
  return bd_mpi_collectives(group, out);
}

static void close_backend(bd_backend *backend) { (void)backend; }

static bd_widening_backend reference = {
    .backend = {
        .name = "reference",
        .description = "plain loops on one thread",
        .device = &bd_host,
        .dtypes = 1U << BD_F32 | 1U << BD_F16 | 1U << BD_BF16,
        .has_fp8 = true,
        .default_dtype = BD_F32,
        .plain_only = true,
        .kernels =
            {
                [BD_OP_LINEAR] = {.prepare = bd_reference_prepare_linear, .run = bd_reference_linear},
                [BD_OP_GATE] = {.run = gate},
                [BD_OP_ROTARY] = {.run = rotary},
                [BD_OP_ATTENTION] = {.prepare = prepare_attention, .run = attention},
                [BD_OP_POOL] = {.run = bd_reference_pool},
                [BD_OP_NORMALIZE] = {.run = bd_reference_normalize},
                [BD_OP_TOP_K] = {.run = top_k},
                [BD_OP_MERGE_TOP_K] = {.prepare = bd_reference_prepare_merge_top_k, .run = bd_reference_merge_top_k},
                [BD_OP_TERM_WEIGHTS] = {.run = term_weights},
                [BD_OP_AFFINE] = {.run = bd_reference_affine},
                [BD_OP_MATMUL] = {.run = bd_reference_matmul},
                [BD_OP_SOFTMAX] = {.run = bd_reference_softmax},
                [BD_OP_TRANSPOSE] = {.run = bd_reference_rearrange},
                [BD_OP_SLICE] = {.run = bd_reference_rearrange},
                [BD_OP_MOMENTS] = {.run = bd_reference_moments},
                [BD_OP_STANDARDIZE] = {.prepare = bd_reference_prepare_standardize, .run = bd_reference_standardize},
            },
        .connect = bd_host_connect,
        .close = close_backend,
    }};

static void complete_table(void) {
  static const bd_op row_wise[] = {BD_OP_GATHER, BD_OP_ADD, BD_OP_BIAS, BD_OP_ACTIVATION, BD_OP_CAST, BD_OP_LAYER_NORM};
  static const bd_op fp32_only[] = {BD_OP_GATE,  BD_OP_ROTARY,      BD_OP_ATTENTION,    BD_OP_POOL,  BD_OP_NORMALIZE,
                                    BD_OP_TOP_K, BD_OP_MERGE_TOP_K, BD_OP_TERM_WEIGHTS, BD_OP_MATMUL};
  for (size_t i = 0; i < BD_COUNT(row_wise); i++)
    reference.backend.kernels[row_wise[i]] = (bd_kernel){.prepare = prepare_rowwise, .run = rowwise};
  for (size_t i = 0; i < BD_COUNT(fp32_only); i++) bd_widen_kernel(&reference, fp32_only[i], 1U << BD_F32);
}

bd_status bd_reference_open(bd_backend **out) {
  static once_flag once = ONCE_FLAG_INIT;
  call_once(&once, complete_table);
  *out = &reference.backend;
  return BD_OK;
}

/* Scales are fixed where a Hopper's are. Attention leaves its rounding to a cast. */
static bool takes_epilogue(const bd_call *call) {
  if (call->op != BD_OP_LINEAR) return call->op == BD_OP_CAST;
  if (call->attributes.precision != BD_FP8) return true;
  const int64_t *shape = call->in[BD_WEIGHT].shape;
  const bool is_pre_norm = call->attributes.gated || (bd_present(&call->in[BD_RESIDUAL]) && !bd_present(&call->out[1]));
  if (is_pre_norm || shape[0] % 16 || shape[1] % 16) return false;
  if (bd_present(&call->in[BD_RESIDUAL])) return call->in[BD_X].fixed_scale != 0;
  return call->out[0].dtype != BD_E4M3 || call->attributes.activation == BD_GELU;
}

static bool takes_logits(const bd_call *call) { return !bd_present(&call->in[BD_WEIGHT]); }

static bd_widening_backend fusing;

static void complete_fusing_table(void) {
  fusing = reference;
  fusing.backend.plain_only = false;
  fusing.backend.defers_norm = takes_epilogue;
  fusing.backend.kernels[BD_OP_TOP_K].accepts = fusing.backend.kernels[BD_OP_TERM_WEIGHTS].accepts = takes_logits;
}

bd_status bd_fusing_reference_open(bd_backend **out) {
  static once_flag once = ONCE_FLAG_INIT;
  BD_CHECK(bd_reference_open(out));
  call_once(&once, complete_fusing_table);
  *out = &fusing.backend;
  return BD_OK;
}
