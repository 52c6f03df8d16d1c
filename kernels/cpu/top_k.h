/* The LM head's logits, one chunk of the vocabulary at a time. The table is read as it lies, since the embedding
 * shares it; it is the few masked rows that are packed. Each thread keeps candidates for its own part of the table. */
#pragma once

#include "kernels/cpu/tile.h"
#include "kernels/cpu/workspace.h"
#include "kernels/reference/reference.h"

enum { CHUNK_TOKENS = 16 * TILE_ROWS };

static int64_t table_words(const bd_call *call) { return words_in(call->in[BD_X].shape[1], call->in[BD_X].dtype); }

/* A thread's workspace is one panel of masked rows, and then their candidates. */
static float *thread_candidates(const bd_call *call, int thread, int64_t row) {
  char *after_panel = (char *)thread_workspace(call, thread) + panels_bytes(table_words(call), PANEL_COLUMNS);
  return (float *)after_panel + row * bd_candidates_width(call->attributes.k);
}

static bd_status prepare_top_k(bd_backend *backend, bd_call *call) {
  (void)backend;
  reserve_per_thread(call, panels_bytes(table_words(call) + bd_candidates_width(call->attributes.k), PANEL_COLUMNS));
  return BD_OK;
}

/* sums[token][column] for up to CHUNK_TOKENS rows of the table, and one panel. */
static void multiply_chunk(const bd_call *call, bd_range tokens, const word *panel, int64_t columns,
                           float sums[][PANEL_COLUMNS]) {
  const bd_tensor *table = &call->in[BD_WEIGHT];
  tile t = {.dtype = table->dtype,
            .row_bytes = table_words(call) * sizeof(word),
            .panel = panel,
            .words = table_words(call),
            .columns = columns,
            .sums_stride = PANEL_COLUMNS};
  for (int64_t i = 0; i < tokens.count; i += TILE_ROWS) {
    t.rows = (const char *)table->data + (tokens.begin + i) * t.row_bytes;
    t.row_count = bd_min(TILE_ROWS, tokens.count - i);
    t.sums = sums[i];
    multiply_tile(&t);
  }
}

static void offer_tokens(const bd_call *call, int thread, bd_range rows, bd_range tokens) {
  const bd_tensor *table = &call->in[BD_WEIGHT];
  const float *bias = call->in[BD_BIAS].data;
  const int64_t words = table_words(call), row_bytes = words * sizeof(word), end = tokens.begin + tokens.count;
  word *panel = thread_workspace(call, thread);
  pack_transposed(panel, (const char *)call->in[BD_X].data + rows.begin * row_bytes, row_bytes, rows.count, words);
  for (int64_t row = 0; row < rows.count; row++)
    bd_candidates_clear(thread_candidates(call, thread, row), call->attributes.k);

  float sums[CHUNK_TOKENS][PANEL_COLUMNS], logits[CHUNK_TOKENS];
  for (int64_t first = tokens.begin; first < end; first += CHUNK_TOKENS) {
    const int64_t count = bd_min(CHUNK_TOKENS, end - first);
    multiply_chunk(call, (bd_range){first, count}, panel, rows.count, sums);
    for (int64_t row = 0; row < rows.count; row++) {
      for (int64_t i = 0; i < count; i++) logits[i] = sums[i][row] + (bias ? bias[first + i] : 0);
      bd_candidates_offer(thread_candidates(call, thread, row), call->attributes.k, logits, count,
                          table->origin[0] + first);
    }
  }
}

static bd_status run_top_k(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int k = call->attributes.k, threads = omp_get_max_threads();
  for (int64_t first = 0; first < call->in[BD_X].shape[0]; first += PANEL_COLUMNS) {
    const bd_range rows = {first, panel_columns(call->in[BD_X].shape[0], first)};
#pragma omp parallel for schedule(static)
    for (int thread = 0; thread < threads; thread++)
      offer_tokens(call, thread, rows, bd_shard(call->in[BD_WEIGHT].shape[0], 1, threads, thread));
    for (int64_t row = 0; row < rows.count; row++) {
      float *merged = (float *)call->out[0].data + (first + row) * bd_candidates_width(k);
      bd_candidates_clear(merged, k);
      for (int thread = 0; thread < threads; thread++)
        bd_candidates_merge(merged, k, thread_candidates(call, thread, row));
    }
  }
  return BD_OK;
}
