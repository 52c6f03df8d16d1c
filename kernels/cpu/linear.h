/* out = activation(X WEIGHT^T + BIAS), with WEIGHT packed into panels once.
 * A panel stays in the L2 cache while a block of rows passes, and the next is fetched meanwhile.
 * Bias, activation and rounding happen while a tile's sums are still in the L1 cache. */
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/tile.h"
#include "kernels/cpu/workspace.h"

enum { BLOCK_ROWS = 32 * TILE_ROWS };

/* A word holds two bf16 values, so sums have an even length. */
static bool accepts_product(const bd_call *call) {
  const bd_tensor *weight = &call->in[BD_WEIGHT];
  return bd_present(weight) && (weight->dtype == BD_F32 || weight->shape[1] % 2 == 0);
}

static bd_status prepare_linear(bd_backend *backend, bd_call *call) {
  (void)backend;
  const bd_tensor *weight = &call->in[BD_WEIGHT];
  call->packed_bytes = panels_bytes(words_in(weight->shape[1], weight->dtype), weight->shape[0]);
  return BD_OK;
}

static bd_status pack_linear(bd_backend *backend, const bd_call *call, const void *plain) {
  (void)backend;
  const bd_tensor *weight = &call->in[BD_WEIGHT];
  pack_matrix(weight->data, plain, weight->shape[0], words_in(weight->shape[1], weight->dtype));
  return BD_OK;
}

INLINE void finish_tile_as(const bd_call *call, const tile *t, int64_t first_row, int64_t first_column,
                           bd_activation activation, bd_dtype dtype) {
  const float *bias = call->in[BD_BIAS].data, *sums = t->sums;
  void *out = call->out[0].data;
  const int64_t width = call->out[0].shape[1], rows = t->row_count, columns = t->columns;
  for (int64_t column = 0; column < columns; column += LANES) {
    const vec shift = bias ? load(bias, BD_F32, first_column + column, columns - column) : (vec){0};
    for (int64_t row = 0; row < rows; row++) {
      const vec sum = *(const vec *)(sums + row * PANEL_COLUMNS + column) + shift;
      store(out, dtype, (first_row + row) * width + first_column + column, columns - column,
            activate(activation, sum, dtype == BD_BF16));
    }
  }
}

/* An encoder's own cases are compiled without branches. */
static void finish_tile(const bd_call *call, const tile *t, int64_t first_row, int64_t first_column) {
  const bd_activation activation = call->attributes.activation;
  const bd_dtype dtype = call->out[0].dtype;
  if (activation == BD_GELU && dtype == BD_BF16) {
    finish_tile_as(call, t, first_row, first_column, BD_GELU, BD_BF16);
  } else if (activation == BD_IDENTITY) {
    finish_tile_as(call, t, first_row, first_column, BD_IDENTITY, dtype);
  } else {
    finish_tile_as(call, t, first_row, first_column, activation, dtype);
  }
}

static void multiply_block(const bd_call *call, bd_range rows, int64_t first_column) {
  const bd_tensor *x = &call->in[BD_X], *weight = &call->in[BD_WEIGHT];
  const int64_t words = words_in(x->shape[1], x->dtype), width = weight->shape[0];
  const int64_t next_column = first_column + PANEL_COLUMNS < width ? first_column + PANEL_COLUMNS : 0;
  const char *next_panel = (const char *)((const word *)weight->data + next_column * words);
  const size_t next_bytes = panels_bytes(words, panel_columns(width, next_column));
  vec sums[TILE_ROWS][PANEL_VECTORS];
  tile t = {.dtype = x->dtype,
            .row_bytes = words * sizeof(word),
            .panel = (const word *)weight->data + first_column * words,
            .words = words,
            .columns = panel_columns(width, first_column),
            .sums = (float *)sums,
            .sums_stride = PANEL_COLUMNS};
  size_t fetched = 0;
  for (int64_t row = rows.begin; row < rows.begin + rows.count; row += t.row_count, fetched += words * LINE_BYTES) {
    t.rows = (const char *)x->data + row * t.row_bytes;
    t.row_count = next_tile_rows(rows.begin + rows.count - row);
    t.upcoming = fetched < next_bytes ? next_panel + fetched : NULL;
    multiply_tile(&t);
    finish_tile(call, &t, row, first_column);
  }
}

static bd_status run_linear(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int64_t rows = call->out[0].shape[0], panels = bd_ceil_div(call->out[0].shape[1], PANEL_COLUMNS);
  /* Threads first take blocks of their own, and share one only when rows are few. */
  const int64_t threads = omp_get_max_threads(), fewest = bd_ceil_div(rows, BLOCK_ROWS);
  const int64_t blocks =
      rows >= threads * 4 * TILE_ROWS && (fewest > 1 || panels < 2 * threads) ? bd_round_up(fewest, threads) : fewest;
#pragma omp parallel for schedule(static)
  for (int64_t task = 0; task < blocks * panels; task++)
    multiply_block(call, bd_shard(rows, 1, blocks, task / panels), task % panels * PANEL_COLUMNS);
  return BD_OK;
}
