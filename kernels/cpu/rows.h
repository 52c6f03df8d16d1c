/* Every row-wise operation, plain or fused. A row is summed into the thread's buffer and normalised from there,
 * so each operand crosses the memory bus once. */
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/workspace.h"

static bd_status prepare_rows(bd_backend *backend, bd_call *call) {
  (void)backend;
  reserve_per_thread(call, bd_round_up(call->out[0].shape[1], LANES) * sizeof(float));
  return BD_OK;
}

INLINE void add_to_row(vec *sum, const void *array, bd_dtype dtype, int64_t first, int64_t width) {
  for (int64_t i = 0; i < width; i += LANES) sum[i / LANES] += load(array, dtype, first + i, width - i);
}

INLINE void sum_terms(const bd_call *call, int64_t row, int64_t width, vec *sum) {
  const float *bias = call->in[BD_BIAS].data;
  for (int64_t i = 0; i < width; i += LANES) sum[i / LANES] = bias ? load(bias, BD_F32, i, width - i) : (vec){0};
  for (int t = 0; t < BD_TERMS; t++) {
    const bd_tensor *term = &call->in[bd_term(t)], *wanted = term + 1;
    if (!bd_present(term)) continue;
    const int64_t own = bd_present(wanted) ? ((const int32_t *)wanted->data)[row] - term->origin[0] : row;
    if (own >= 0 && own < term->shape[0]) add_to_row(sum, term->data, term->dtype, own * width, width);
  }
}

/* Sums are taken about a first estimate of the mean, since a large mean would swamp them. */
INLINE void normalise(const bd_call *call, int64_t width, vec *x) {
  const int64_t last = (width - 1) / LANES;
  const vec_bits tail = first_lanes(width - last * LANES);
  vec total = choose(tail, x[last], (vec){0});
  for (int64_t i = 0; i < last; i++) total += x[i];
  const bool centres = !call->attributes.rms;
  const float estimate = centres ? lane_sum(total) / width : 0;
  total = choose(tail, x[last] -= estimate, (vec){0});
  vec squares = total * total;
  for (int64_t i = 0; i < last; i++) {
    total += x[i] -= estimate;
    squares += x[i] * x[i];
  }
  const float mean = centres ? lane_sum(total) / width : 0, variance = lane_sum(squares) / width - mean * mean;
  const float scale = 1 / sqrtf((variance < 0 ? 0 : variance) + call->attributes.epsilon);
  const float *gamma = call->in[BD_GAMMA].data, *beta = call->in[BD_BETA].data;
  for (int64_t i = 0; i < width; i += LANES)
    x[i / LANES] = (x[i / LANES] - mean) * scale * load(gamma, BD_F32, i, width - i) +
                   (beta ? load(beta, BD_F32, i, width - i) : (vec){0});
}

INLINE void store_row(void *array, bd_dtype dtype, int64_t first, int64_t width, const vec *x) {
  for (int64_t i = 0; i < width; i += LANES) store(array, dtype, first + i, width - i, x[i / LANES]);
}

static bd_status run_rows(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int64_t rows = call->out[0].shape[0], width = call->out[0].shape[1];
  const bd_activation activation = call->attributes.activation;
#pragma omp parallel
  {
    vec *x = thread_workspace(call, omp_get_thread_num());
#pragma omp for schedule(static) nowait
    for (int64_t row = 0; row < rows; row++) {
      sum_terms(call, row, width, x);
      if (activation != BD_IDENTITY)
        for (int64_t i = 0; i * LANES < width; i++) x[i] = activate(activation, x[i], false);
      if (bd_present(&call->in[BD_GAMMA])) normalise(call, width, x);
      for (const bd_tensor *out = call->out; out < call->out + BD_OUTPUTS; out++)
        if (bd_present(out)) store_row(out->data, out->dtype, row * width, width, x);
    }
  }
  return BD_OK;
}

static bd_status run_gate(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor x = call->in[BD_X], out = call->out[0];
  const bd_activation activation = call->attributes.activation;
  const int64_t width = out.shape[1];
#pragma omp parallel for schedule(static)
  for (int64_t row = 0; row < out.shape[0]; row++) {
    for (int64_t i = 0; i < width; i += LANES) {
      const vec gate = activate(activation, load(x.data, x.dtype, 2 * row * width + i, width - i), false);
      store(out.data, out.dtype, row * width + i, width - i,
            gate * load(x.data, x.dtype, (2 * row + 1) * width + i, width - i));
    }
  }
  return BD_OK;
}
