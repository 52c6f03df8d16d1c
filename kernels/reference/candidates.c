/* Top-k and log-sum-exp over a vocabulary that arrives in pieces. */
#include <math.h>

#include "kernels/reference/reference.h"

void bd_candidates_clear(float *candidates, int k) {
  candidates[BD_CANDIDATES_MAX] = -INFINITY;
  candidates[BD_CANDIDATES_SUM] = 0;
  for (int i = 0; i < k; i++) {
    candidates[BD_CANDIDATES_BEST + i] = -INFINITY;
    candidates[BD_CANDIDATES_BEST + k + i] = 0;
  }
}

static void insert(float *candidates, int k, float logit, float token) {
  float *logits = candidates + BD_CANDIDATES_BEST, *tokens = logits + k;
  if (!(logit > logits[k - 1])) return;
  int place = k - 1;
  for (; place > 0 && logit > logits[place - 1]; place--) {
    logits[place] = logits[place - 1];
    tokens[place] = tokens[place - 1];
  }
  logits[place] = logit;
  tokens[place] = token;
}

static void add_to_sum(float *candidates, float largest, double sum) {
  const float before = candidates[BD_CANDIDATES_MAX], after = fmaxf(before, largest);
  if (sum == 0) return;
  candidates[BD_CANDIDATES_SUM] = candidates[BD_CANDIDATES_SUM] * expf(before - after) + sum * expf(largest - after);
  candidates[BD_CANDIDATES_MAX] = after;
}

void bd_candidates_offer(float *candidates, int k, const float *logits, int64_t count, int64_t first_token) {
  for (int64_t i = 0; i < count; i++) insert(candidates, k, logits[i], first_token + i);
  const float largest = candidates[BD_CANDIDATES_BEST];
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += expf(logits[i] - largest);
  add_to_sum(candidates, largest, sum);
}

void bd_candidates_merge(float *candidates, int k, const float *other) {
  add_to_sum(candidates, other[BD_CANDIDATES_MAX], other[BD_CANDIDATES_SUM]);
  for (int i = 0; i < k; i++) insert(candidates, k, other[BD_CANDIDATES_BEST + i], other[BD_CANDIDATES_BEST + k + i]);
}

bd_status bd_reference_prepare_merge_top_k(bd_backend *backend, bd_call *call) {
  (void)backend;
  call->workspace_bytes = bd_candidates_width(call->attributes.k) * sizeof(float);
  return BD_OK;
}

bd_status bd_reference_merge_top_k(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *all = &call->in[BD_X];
  const int k = call->attributes.k;
  float *merged = call->workspace, *probabilities = call->out[0].data;
  int32_t *tokens = call->out[1].data;
  for (int64_t row = 0; row < all->shape[1]; row++) {
    bd_candidates_clear(merged, k);
    for (int64_t shard = 0; shard < all->shape[0]; shard++)
      bd_candidates_merge(merged, k, (const float *)all->data + (shard * all->shape[1] + row) * all->shape[2]);
    for (int i = 0; i < k; i++) {
      probabilities[row * k + i] =
          expf(merged[BD_CANDIDATES_BEST + i] - merged[BD_CANDIDATES_MAX]) / merged[BD_CANDIDATES_SUM];
      tokens[row * k + i] = (int32_t)merged[BD_CANDIDATES_BEST + k + i];
    }
  }
  return BD_OK;
}
