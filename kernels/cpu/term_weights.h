/* SPLADE's term weights. As in top_k.h the table is read as it lies. Each chunk of it stays in the cache while all of
 * the batch's tokens pass, and only each sequence's largest logit is kept. */
#pragma once

#include <math.h>

#include "kernels/cpu/top_k.h"

static bd_status prepare_term_weights(bd_backend *backend, bd_call *call) {
  (void)backend;
  call->workspace_bytes = panels_bytes(table_words(call), call->in[BD_X].shape[0]);
  return BD_OK;
}

static void weigh_terms(const bd_call *call, bd_range terms) {
  const int32_t *offsets = call->in[BD_OFFSETS].data;
  const float *bias = call->in[BD_BIAS].data;
  const int64_t tokens = call->in[BD_X].shape[0], vocabulary = call->out[0].shape[1];
  float *weights = (float *)call->out[0].data + call->in[BD_WEIGHT].origin[0] + terms.begin;
  float sums[CHUNK_TOKENS][PANEL_COLUMNS];
  for (int64_t first = 0, s = 0; first < tokens; first += PANEL_COLUMNS) {
    const int64_t columns = panel_columns(tokens, first);
    multiply_chunk(call, terms, (const word *)call->workspace + first * table_words(call), columns, sums);
    for (int64_t column = 0; column < columns; column++) {
      s += first + column == offsets[s + 1];
      float *largest = weights + s * vocabulary;
      for (int64_t i = 0; i < terms.count; i++) {
        const float logit = sums[i][column] + (bias ? bias[terms.begin + i] : 0);
        largest[i] = logit > largest[i] || logit != logit ? logit : largest[i]; /* A NaN has to stay. */
      }
    }
  }
  for (float *row = weights; row < weights + call->out[0].shape[0] * vocabulary; row += vocabulary)
    for (int64_t i = 0; i < terms.count; i++)
      if (row[i] > 0) row[i] = log1pf(row[i]);
}

static bd_status run_term_weights(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int64_t words = table_words(call), own_terms = call->in[BD_WEIGHT].shape[0];
  memset(call->out[0].data, 0, bd_bytes(&call->out[0]));
  pack_matrix(call->workspace, call->in[BD_X].data, call->in[BD_X].shape[0], words);
#pragma omp parallel for schedule(static)
  for (int64_t first = 0; first < own_terms; first += CHUNK_TOKENS)
    weigh_terms(call, (bd_range){first, bd_min(CHUNK_TOKENS, own_terms - first)});
  return BD_OK;
}
