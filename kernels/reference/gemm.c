/* LINEAR, in every type and with every epilogue. Each sum is taken in double, in the order of its terms. */
#include <math.h>

#include "kernels/reference/reference.h"

/* A block of X's rows meets one panel of the weight's rows at a time, so that both stay in the cache. */
enum { BLOCK_ROWS = 256, PANEL_COLUMNS = 32 };

typedef struct {
  const bd_call *call;
  int64_t depth, columns;
  float *x;          /* [BLOCK_ROWS, depth] */
  float *panel;      /* [depth, PANEL_COLUMNS] */
  float *sums;       /* [BLOCK_ROWS, columns] */
  float *weight_row; /* [depth] */
  void *weight_bytes;
} gemm;

bd_status bd_reference_prepare_linear(bd_backend *backend, bd_call *call) {
  (void)backend;
  const int64_t rows = bd_min(BLOCK_ROWS, bd_row_count(call->out));
  const int64_t columns = call->in[BD_WEIGHT].shape[0], depth = call->in[BD_WEIGHT].shape[1];
  const int64_t floats = rows * depth + depth * PANEL_COLUMNS + rows * columns + depth;
  call->workspace_bytes = floats * sizeof(float) + bd_row_bytes(BD_E4M3, depth);
  return BD_OK;
}

static gemm in_workspace(const bd_call *call) {
  const int64_t rows = bd_min(BLOCK_ROWS, bd_row_count(call->out));
  gemm g = {call, .depth = call->in[BD_WEIGHT].shape[1], .columns = call->in[BD_WEIGHT].shape[0], .x = call->workspace};
  g.panel = g.x + rows * g.depth;
  g.sums = g.panel + g.depth * PANEL_COLUMNS;
  g.weight_row = g.sums + rows * g.columns;
  g.weight_bytes = g.weight_row + g.depth;
  return g;
}

/* For fp8, each row of the weight goes through e4m3. Columns past the last repeat it. */
static void read_panel(const gemm *g, int64_t first_column) {
  const bd_tensor rounded = {g->weight_bytes, BD_E4M3, .dims = 2, .shape = {1, g->depth}};
  for (int64_t c = 0; c < PANEL_COLUMNS; c++) {
    bd_read_row(g->weight_row, &g->call->in[BD_WEIGHT], bd_min(first_column + c, g->columns - 1));
    if (g->call->attributes.precision == BD_FP8) {
      bd_write_row(&rounded, 0, g->weight_row);
      bd_read_row(g->weight_row, &rounded, 0);
    }
    for (int64_t i = 0; i < g->depth; i++) g->panel[i * PANEL_COLUMNS + c] = g->weight_row[i];
  }
}

BD_VECTORISED static void multiply_by_panel(float *out, int64_t count, const float *x, const float *panel,
                                            int64_t depth) {
  double sums[PANEL_COLUMNS] = {0};
  for (int64_t i = 0; i < depth; i++) {
#pragma GCC unroll 32
    for (int c = 0; c < PANEL_COLUMNS; c++) sums[c] += (double)x[i] * panel[i * PANEL_COLUMNS + c];
  }
  for (int64_t c = 0; c < count; c++) out[c] = (float)sums[c];
}

typedef struct {
  double mean, deviation;
} statistics;

/* This back end keeps a row's moments in one part. */
static statistics deferred_norm(const bd_call *call, int64_t row, int64_t width) {
  if (!bd_present(&call->in[BD_MOMENTS])) return (statistics){0, 1};
  const float *moments = (const float *)call->in[BD_MOMENTS].data + 2 * row;
  const double mean = (double)moments[0] / width, variance = (double)moments[1] / width - mean * mean;
  return (statistics){mean, sqrt(fmax(variance, 0) + call->attributes.epsilon)};
}

static void add_residual(const gemm *g, int64_t row, float *y) {
  const bd_call *call = g->call;
  const statistics norm = deferred_norm(call, row, g->columns);
  double sum = 0, squares = 0;
  for (int64_t i = 0; i < g->columns; i++) {
    const double residual = (bd_element(&call->in[BD_RESIDUAL], row * g->columns + i) - norm.mean) / norm.deviation;
    y[i] += residual * bd_broadcast_element(&call->in[BD_GAMMA], &i, 1, 1) +
            bd_broadcast_element(&call->in[BD_BIAS], &i, 1, 0);
    sum += y[i];
    squares += (double)y[i] * y[i];
  }
  if (!bd_present(&call->out[1])) return;
  bd_set_element(&call->out[1], 2 * row, sum);
  bd_set_element(&call->out[1], 2 * row + 1, squares);
}

static void scale_and_activate(const gemm *g, int64_t row, float *y) {
  const bd_call *call = g->call;
  const double deviation = deferred_norm(call, row, g->depth).deviation;
  const int64_t width = bd_row_width(call->out);
  for (int64_t i = 0; i < g->columns; i++) y[i] = y[i] / deviation + bd_broadcast_element(&call->in[BD_BIAS], &i, 1, 0);
  for (int64_t i = 0; i < width; i++)
    y[i] = bd_activated(call->attributes.activation, y[i]) * (call->attributes.gated ? y[width + i] : 1);
}

static void multiply_block(const gemm *g, bd_range rows) {
  const bd_call *call = g->call;
  for (int64_t r = 0; r < rows.count; r++) bd_read_row(g->x + r * g->depth, &call->in[BD_X], rows.begin + r);
  for (int64_t column = 0; column < g->columns; column += PANEL_COLUMNS) {
    read_panel(g, column);
    for (int64_t r = 0; r < rows.count; r++)
      multiply_by_panel(g->sums + r * g->columns + column, bd_min(PANEL_COLUMNS, g->columns - column),
                        g->x + r * g->depth, g->panel, g->depth);
  }
  for (int64_t r = 0; r < rows.count; r++) {
    float *y = g->sums + r * g->columns;
    (bd_present(&call->in[BD_RESIDUAL]) ? add_residual : scale_and_activate)(g, rows.begin + r, y);
    bd_write_row(&call->out[0], rows.begin + r, y);
    bd_write_row(&call->out[2], rows.begin + r, y);
  }
}

bd_status bd_reference_linear(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const gemm g = in_workspace(call);
  const int64_t rows = bd_row_count(call->out);
  for (int64_t first = 0; first < rows; first += BLOCK_ROWS)
    multiply_block(&g, (bd_range){first, bd_min(BLOCK_ROWS, rows - first)});
  return BD_OK;
}
