#pragma once

#include <math.h>

#include "kernels/backend.h"
#include "kernels/cpu/vector.h"

/* One head, starting at element `at`. `gamma` may be NULL. */
INLINE void turn_head(const bd_call *call, int64_t at, const float *angles, const float *gamma, bd_dtype dtype) {
  const void *x = call->in[BD_X].data;
  void *out = call->out[0].data;
  const int64_t size = call->attributes.head_size, half = size / 2;
  vec squares = {0};
  for (int64_t i = 0; gamma && i < size; i += LANES) {
    const vec value = load(x, dtype, at + i, size - i);
    squares += value * value;
  }
  const float scale = gamma ? 1 / sqrtf(lane_sum(squares) / size + call->attributes.epsilon) : 1;
  for (int64_t i = 0; i < half; i += LANES) {
    const int64_t left = half - i;
    vec a = load(x, dtype, at + i, left), b = load(x, dtype, at + half + i, left);
    if (gamma) a *= scale * load(gamma, BD_F32, i, left), b *= scale * load(gamma, BD_F32, half + i, left);
    const vec cosine = load(angles, BD_F32, i, left), sine = load(angles, BD_F32, half + i, left);
    store(out, dtype, at + i, left, a * cosine - b * sine);
    store(out, dtype, at + half + i, left, b * cosine + a * sine);
  }
}

static bd_status run_rotary(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *x = &call->in[BD_X];
  const int32_t *positions = call->in[BD_POSITIONS].data;
  const int64_t width = x->shape[1], keys = width / (call->attributes.group + 2), size = bd_dtype_size(x->dtype);
#pragma omp parallel for schedule(static)
  for (int64_t token = 0; token < x->shape[0]; token++) {
    const float *angles = (const float *)call->in[BD_ANGLES].data + positions[token] * call->in[BD_ANGLES].shape[1];
    for (int64_t head = 0; head < width - keys; head += call->attributes.head_size)
      turn_head(call, token * width + head, angles, call->in[head < width - 2 * keys ? BD_GAMMA : BD_BETA].data,
                x->dtype);
    const int64_t values = (token * width + width - keys) * size;
    memcpy((char *)call->out[0].data + values, (const char *)x->data + values, keys * size);
  }
  return BD_OK;
}
