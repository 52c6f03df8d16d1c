/* Attention over packed sequences. A thread takes one head of one sequence, packs its keys and values into panels,
 * and runs a tile of queries at a time through both products, so scores never leave the L1 cache. */
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/tile.h"
#include "kernels/cpu/workspace.h"

typedef struct {
  bd_dtype dtype;
  int64_t length, head_size;
  int64_t stride; /* of a row of scores or weights, in elements */
  word *keys, *values;
  float *scores;
  void *weights;
} head_buffers;

/* Lays the buffers out from `start`, and gives their size. */
static size_t place_head_buffers(head_buffers *b, const bd_call *call, int64_t length, char *start) {
  const bd_dtype dtype = call->in[BD_X].dtype;
  const int64_t head_size = call->attributes.head_size, stride = bd_round_up(length, LANES);
  const size_t values_at = panels_bytes(words_in(head_size, dtype), length);
  const size_t scores_at = values_at + panels_bytes(words_in(length, dtype), head_size);
  const size_t weights_at = scores_at + TILE_ROWS * stride * sizeof(float);
  if (b)
    *b = (head_buffers){dtype,
                        length,
                        head_size,
                        stride,
                        (word *)start,
                        (word *)(start + values_at),
                        (float *)(start + scores_at),
                        start + weights_at};
  return weights_at + TILE_ROWS * stride * bd_dtype_size(dtype);
}

static bool accepts_attention(const bd_call *call) {
  return call->in[BD_X].dtype == BD_F32 || call->attributes.head_size % 2 == 0;
}

static bd_status prepare_attention(bd_backend *backend, bd_call *call) {
  (void)backend;
  reserve_per_thread(call, place_head_buffers(NULL, call, call->attributes.longest, NULL));
  return BD_OK;
}

/* The sum runs over keys, so in bf16 a word pairs two neighbouring rows. */
INLINE void pack_values(const head_buffers *b, const void *values, int64_t stride, bd_dtype dtype) {
  const int64_t rows_per_word = dtype == BD_BF16 ? 2 : 1;
  vec_bits *to = (vec_bits *)b->values;
  for (int64_t first = 0; first < b->head_size; first += PANEL_COLUMNS) {
    const int64_t end = first + panel_columns(b->head_size, first);
    for (int64_t key = 0; key < b->length; key += rows_per_word) {
      for (int64_t i = first; i < end; i += LANES, to++) {
        *to = (vec_bits)load(values, dtype, key * stride + i, end - i);
        if (dtype == BD_BF16) *to >>= 16;
        if (dtype == BD_BF16 && key + 1 < b->length)
          *to |= (vec_bits)load(values, dtype, (key + 1) * stride + i, end - i);
      }
    }
  }
}

/* Turns a row of scores into weights, and gives their sum. */
INLINE float weigh(const head_buffers *b, int64_t row, float to_log2, bd_dtype dtype) {
  vec *scores = (vec *)(b->scores + row * b->stride);
  void *weights = (char *)b->weights + row * b->stride * bd_dtype_size(dtype);
  const int64_t last = b->stride / LANES - 1;
  vec largest = scores[last] = choose(first_lanes(b->length - last * LANES), scores[last], splat(-INFINITY));
  for (int64_t i = 0; i < last; i++) largest = larger(largest, scores[i]);
  const float shift = lane_max(largest) * to_log2;
  vec total = {0};
  for (int64_t i = 0; i <= last; i++) {
    const vec weight = power_of_two(larger(splat(-EXPONENT_LIMIT), scores[i] * to_log2 - shift), dtype == BD_BF16);
    store(weights, dtype, i * LANES, LANES, weight);
    total += weight;
  }
  return lane_sum(total);
}

INLINE void attend_tile(const bd_call *call, const head_buffers *b, const char *queries, int64_t count, void *out,
                        bd_dtype dtype) {
  const int64_t width = call->out[0].shape[1], size = bd_dtype_size(dtype);
  tile t = {.dtype = dtype,
            .rows = queries,
            .row_bytes = 3 * width * size,
            .row_count = count,
            .words = words_in(b->head_size, dtype),
            .sums_stride = b->stride};
  for (int64_t key = 0; key < b->length; key += PANEL_COLUMNS) {
    t.panel = b->keys + key * t.words;
    t.columns = panel_columns(b->length, key);
    t.sums = b->scores + key;
    multiply_tile(&t);
  }

  float scales[TILE_ROWS];
  for (int64_t row = 0; row < count; row++)
    scales[row] = 1 / weigh(b, row, call->attributes.score_scale * (float)M_LOG2E, dtype);

  vec sums[TILE_ROWS][PANEL_VECTORS];
  t.rows = b->weights;
  t.row_bytes = b->stride * size;
  t.words = words_in(b->length, dtype);
  t.sums = (float *)sums;
  t.sums_stride = PANEL_COLUMNS;
  for (int64_t first = 0; first < b->head_size; first += PANEL_COLUMNS) {
    t.panel = b->values + first * t.words;
    t.columns = panel_columns(b->head_size, first);
    multiply_tile(&t);
    for (int64_t row = 0; row < count; row++)
      for (int64_t i = 0; i < t.columns; i += LANES)
        store(out, dtype, row * width + first + i, t.columns - i, sums[row][i / LANES] * scales[row]);
  }
}

INLINE void attend_head(const bd_call *call, bd_range tokens, int64_t first_column, bd_dtype dtype) {
  const int64_t size = bd_dtype_size(dtype), part_bytes = call->out[0].shape[1] * size;
  const char *queries = (const char *)call->in[BD_X].data + tokens.begin * 3 * part_bytes + first_column * size;
  char *out = (char *)call->out[0].data + tokens.begin * part_bytes + first_column * size;
  head_buffers b;
  place_head_buffers(&b, call, tokens.count, thread_workspace(call, omp_get_thread_num()));
  pack_transposed(b.keys, queries + part_bytes, 3 * part_bytes, b.length, words_in(b.head_size, dtype));
  pack_values(&b, queries + 2 * part_bytes, call->in[BD_X].shape[1], dtype);
  for (int64_t query = 0, count; query < b.length; query += count) {
    count = next_tile_rows(b.length - query);
    attend_tile(call, &b, queries + query * 3 * part_bytes, count, out + query * part_bytes, dtype);
  }
}

static bd_status run_attention(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const int32_t *offsets = call->in[BD_OFFSETS].data;
  const int64_t head_size = call->attributes.head_size, heads = call->out[0].shape[1] / head_size;
  const int64_t tasks = (call->in[BD_OFFSETS].shape[0] - 1) * heads;
#pragma omp parallel for schedule(dynamic, bd_ceil_div(tasks, 16 * omp_get_max_threads()))
  for (int64_t task = 0; task < tasks; task++) {
    const int32_t *sequence = offsets + task / heads;
    const bd_range tokens = {sequence[0], sequence[1] - sequence[0]};
    if (call->in[BD_X].dtype == BD_BF16) {
      attend_head(call, tokens, task % heads * head_size, BD_BF16);
    } else {
      attend_head(call, tokens, task % heads * head_size, BD_F32);
    }
  }
  return BD_OK;
}
