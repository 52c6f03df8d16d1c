/* Attention over packed sequences. A thread takes one head of one sequence, packs its keys and values into panels,
 * and runs a tile of queries at a time through both products, so scores never leave the L1 cache. */
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/task_list.h"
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

typedef struct {
  int64_t sequence, head;
  bd_range tokens;
  int64_t query_column, key_column, value_column; /* in X */
} head_task;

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

/* The keys that a tile of queries multiplies: those within any one's reach, from the start of a panel. */
INLINE bd_range keys_for(const bd_call *call, const head_buffers *b, bd_range queries) {
  const int64_t first = bd_max(queries.begin - call->attributes.reach_back, 0) / PANEL_COLUMNS * PANEL_COLUMNS;
  return (bd_range){first, bd_min(queries.begin + queries.count + call->attributes.reach_ahead, b->length) - first};
}

/* The mask's row for one query, or NULL. */
INLINE const float *mask_row(const bd_tensor *mask, int64_t sequence, int64_t head, int64_t query) {
  if (!bd_present(mask)) return NULL;
  const int64_t index[] = {sequence, head, query};
  int64_t row = 0;
  for (int d = 0; d < 3; d++) row = row * mask->shape[d] + (mask->shape[d] > 1 ? index[d] : 0);
  return (const float *)mask->data + row * mask->shape[3];
}

INLINE void hide_from(vec *scores, int64_t end, int64_t count) {
  for (int64_t i = end / LANES * LANES; i < count; i += LANES)
    scores[i / LANES] = choose(first_lanes(end - i), scores[i / LANES], splat(-INFINITY));
}

INLINE void add_term(vec *scores, float scale, const float *term, int64_t count) {
  for (; count >= LANES; count -= LANES, scores++, term += LANES)
    *scores = *scores * scale + load(term, BD_F32, 0, LANES);
  if (count) *scores = *scores * scale + load(term, BD_F32, 0, count);
}

/* Scales one query's scores, adds the bias and the mask, and hides the keys beyond its reach. Column 0 is key
 * keys.begin. */
static void adjust_scores(const bd_call *call, const head_task *task, vec *scores, bd_range keys, int64_t query) {
  const bd_attributes *a = &call->attributes;
  const int64_t distance = keys.begin - query, first = -a->reach_back - distance;
  const int64_t bias_at = task->head * (2 * a->longest - 1) + a->longest - 1 + distance;
  const float *bias = call->in[BD_BIAS].data, scale = a->score_scale;
  const float *mask = mask_row(&call->in[BD_SCORE_MASK], task->sequence, task->head, query);
  if (bias) add_term(scores, scale, bias + bias_at, keys.count);
  if (mask) add_term(scores, bias ? 1 : scale, mask + keys.begin, keys.count);
  for (int64_t i = 0; !bias && !mask && i * LANES < keys.count; i++) scores[i] *= scale;
  for (int64_t i = 0; i < first; i += LANES)
    scores[i / LANES] = choose(first_lanes(first - i), splat(-INFINITY), scores[i / LANES]);
  hide_from(scores, bd_min(a->reach_ahead + 1 - distance, keys.count), keys.count);
}

/* weights = 2^((scores - shift) * to_log2), within the exponent's limits. Gives their sum. */
INLINE float exponentiate(const vec *scores, void *weights, int64_t count, float shift, float to_log2, bd_dtype dtype) {
  vec total = {0};
  for (int64_t i = 0; i < count; i += LANES, scores++) {
    const vec weight = power_of_two(within_exponent_limit((*scores - shift) * to_log2), dtype == BD_BF16);
    store(weights, dtype, i, LANES, weight);
    total += weight;
  }
  return lane_sum(total);
}

/* The same with the largest score as the shift. The sum is infinite if the query sees no key, so that it gets zeros. */
static float exponentiate_shifted(const vec *scores, void *weights, int64_t count, float to_log2, bd_dtype dtype) {
  vec largest = scores[0];
  for (int64_t i = LANES; i < count; i += LANES) largest = larger(largest, scores[i / LANES]);
  const float top = lane_max(largest);
  return top == -INFINITY ? INFINITY : exponentiate(scores, weights, count, top, to_log2, dtype);
}

/* Turns a tile's scores into weights, and gives each row's sum. Most rows need no shift by their largest score:
 * a sum far inside the exponent's limits shows that those did not matter. */
INLINE void weigh(const bd_call *call, const head_buffers *b, const head_task *task, bd_range queries, bd_range keys,
                  float totals[TILE_ROWS], bd_dtype dtype) {
  const bd_attributes *a = &call->attributes;
  const bool plain = !bd_present(&call->in[BD_BIAS]) && !bd_present(&call->in[BD_SCORE_MASK]) && a->score_scale > 0 &&
                     bd_min(a->reach_back, a->reach_ahead) >= b->length;
  const float to_log2 = (plain ? a->score_scale : 1) * (float)M_LOG2E;
  vec *scores = (vec *)b->scores;
  char *weights = b->weights;
  const int64_t vectors = b->stride / LANES, bytes = b->stride * bd_dtype_size(dtype);
  for (int64_t row = 0; row < queries.count; row++) {
    if (plain) hide_from(scores + row * vectors, keys.count, keys.count);
    if (!plain) adjust_scores(call, task, scores + row * vectors, keys, queries.begin + row);
    totals[row] = exponentiate(scores + row * vectors, weights + row * bytes, keys.count, 0, to_log2, dtype);
  }
  for (int64_t row = 0; row < queries.count; row++)
    if (totals[row] < 0x1p-16f || totals[row] > 0x1p48f)
      totals[row] = exponentiate_shifted(scores + row * vectors, weights + row * bytes, keys.count, to_log2, dtype);
}

/* Asks for some tokens' part of the next head, which is often in another core's cache. */
INLINE void fetch_next_head(const bd_call *call, const head_task *task, bd_range rows, bd_dtype dtype) {
  const int64_t size = bd_dtype_size(dtype), head_bytes = call->attributes.head_size * size;
  const int64_t stride = call->in[BD_X].shape[1] * size, out_stride = call->out[0].shape[1] * size;
  const int64_t ahead = call->attributes.interleaved ? 3 * head_bytes : head_bytes;
  for (int64_t i = 0; i < head_bytes; i += LINE_BYTES) {
    const char *x = (const char *)call->in[BD_X].data + rows.begin * stride + ahead + i;
    const char *out = (const char *)call->out[0].data + rows.begin * out_stride + (task->head + 1) * head_bytes + i;
    for (int64_t row = 0; row < rows.count; row++, x += stride, out += out_stride) {
      __builtin_prefetch(x + task->query_column * size);
      __builtin_prefetch(x + task->key_column * size);
      __builtin_prefetch(x + task->value_column * size);
      __builtin_prefetch(out, 1);
    }
  }
}

INLINE void attend_tile(const bd_call *call, const head_buffers *b, const head_task *task, bd_range queries,
                        bd_dtype dtype) {
  const int64_t width = call->out[0].shape[1], stride = call->in[BD_X].shape[1], size = bd_dtype_size(dtype);
  const int64_t first_row = task->tokens.begin + queries.begin, head = task->head;
  const bd_range keys = keys_for(call, b, queries);
  tile t = {.dtype = dtype,
            .rows = (const char *)call->in[BD_X].data + (first_row * stride + task->query_column) * size,
            .row_bytes = stride * size,
            .row_count = queries.count,
            .words = words_in(b->head_size, dtype),
            .sums_stride = b->stride};
  for (int64_t key = keys.begin; key < keys.begin + keys.count; key += PANEL_COLUMNS) {
    t.panel = b->keys + key * t.words;
    t.columns = panel_columns(b->length, key);
    t.sums = b->scores + key - keys.begin;
    multiply_tile(&t);
  }

  float totals[TILE_ROWS];
  fetch_next_head(call, task, (bd_range){first_row, queries.count}, dtype);
  weigh(call, b, task, queries, keys, totals, dtype);

  vec sums[TILE_ROWS][PANEL_VECTORS];
  t.rows = b->weights;
  t.row_bytes = b->stride * size;
  t.words = words_in(keys.count, dtype);
  t.sums = (float *)sums;
  t.sums_stride = PANEL_COLUMNS;
  /* A mask with a row for each query is too large for the cache, so the next tile's are fetched meanwhile. */
  const bd_tensor *mask = &call->in[BD_SCORE_MASK];
  if (bd_present(mask) && mask->shape[2] > 1) {
    t.upcoming = (const char *)mask_row(mask, task->sequence, head, queries.begin + queries.count);
    t.upcoming_step = bd_min(TILE_ROWS * b->length * sizeof(float) / t.words, LINE_BYTES);
  }
  void *out = call->out[0].data;
  for (int64_t first = 0; first < b->head_size; first += PANEL_COLUMNS) {
    t.columns = panel_columns(b->head_size, first);
    t.panel =
        b->values + first * words_in(b->length, dtype) + words_in(keys.begin, dtype) * bd_round_up(t.columns, LANES);
    multiply_tile(&t);
    const int64_t columns = t.columns;
    for (int64_t row = 0, at = first_row * width + head * b->head_size + first; row < queries.count;
         row++, at += width) {
      const float scale = 1 / totals[row];
      int64_t i = 0;
      for (const vec *sum = sums[row]; i + 2 * LANES <= columns; i += 2 * LANES, sum += 2)
        store_pair(out, dtype, at + i, sum[0] * scale, sum[1] * scale);
      for (; i < columns; i += LANES) store(out, dtype, at + i, columns - i, sums[row][i / LANES] * scale);
    }
  }
}

INLINE void attend_head(const bd_call *call, const head_task *task, bd_dtype dtype) {
  const int64_t stride = call->in[BD_X].shape[1], size = bd_dtype_size(dtype);
  head_buffers b;
  place_head_buffers(&b, call, task->tokens.count, thread_workspace(call, omp_get_thread_num()));
  const char *tokens = (const char *)call->in[BD_X].data + task->tokens.begin * stride * size;
  pack_transposed(b.keys, tokens + task->key_column * size, stride * size, b.length, words_in(b.head_size, dtype));
  for (int64_t first = 0; first < b.head_size; first += PANEL_COLUMNS)
    pack_panel(b.values + first * words_in(b.length, dtype), tokens + (task->value_column + first) * size, dtype,
               stride, b.length, panel_columns(b.head_size, first));
  for (bd_range queries = {0}; queries.begin < b.length; queries.begin += queries.count) {
    queries.count = next_tile_rows(b.length - queries.begin);
    attend_tile(call, &b, task, queries, dtype);
  }
}

static bd_range tokens_of(const bd_call *call, int64_t sequence) {
  const int32_t *offsets = call->in[BD_OFFSETS].data;
  if (offsets) return (bd_range){offsets[sequence], offsets[sequence + 1] - offsets[sequence]};
  return (bd_range){sequence * call->attributes.longest, call->attributes.longest};
}

static void run_head(const bd_call *call, int64_t sequence, int64_t head) {
  const bd_attributes *a = &call->attributes;
  const int64_t width = call->out[0].shape[1], size = a->head_size;
  head_task task = {.sequence = sequence, .head = head, .tokens = tokens_of(call, sequence)};
  task.query_column = (a->interleaved ? 3 : 1) * head * size;
  task.key_column = a->interleaved ? task.query_column + size : width + head / a->group * size;
  task.value_column = task.key_column + (a->interleaved ? size : width / a->group);
  if (call->in[BD_X].dtype == BD_BF16) {
    attend_head(call, &task, BD_BF16);
  } else {
    attend_head(call, &task, BD_F32);
  }
}

/* Roughly, the time of one head. A query costs about a panel of keys beyond those that it sees. */
static int64_t head_cost(const bd_call *call, int64_t sequence) {
  const int64_t length = tokens_of(call, sequence).count;
  return length * (bd_min(length, (int64_t)call->attributes.reach_back + call->attributes.reach_ahead) + PANEL_COLUMNS);
}

/* Consecutive heads of equal cost, so most rows stay on the thread that the products give them to. */
static void deal_heads(const bd_call *call, int64_t sequences, int64_t heads, task_list *lists, int threads) {
  int64_t total = 0;
  for (int64_t sequence = 0; sequence < sequences; sequence++) total += heads * head_cost(call, sequence);
  for (int64_t thread = 0, first = 0, sequence = 0, before = 0; thread < threads; thread++) {
    const int64_t share_end = total * (thread + 1) / threads;
    for (; sequence + 1 < sequences && before + heads * head_cost(call, sequence) < share_end; sequence++)
      before += heads * head_cost(call, sequence);
    const int64_t cost = head_cost(call, sequence), end = sequence * heads + (share_end - before + cost / 2) / cost;
    assign_tasks(&lists[thread], (bd_range){first, end - first});
    first = end;
  }
}

static bd_status run_attention(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const bd_tensor *offsets = &call->in[BD_OFFSETS], *out = &call->out[0];
  const int64_t sequences = bd_present(offsets) ? offsets->shape[0] - 1 : out->shape[0] / call->attributes.longest;
  const int64_t heads = out->shape[1] / call->attributes.head_size;
  const int threads = omp_get_max_threads();
  task_list lists[threads];
  deal_heads(call, sequences, heads, lists, threads);
#pragma omp parallel for schedule(static)
  for (int thread = 0; thread < threads; thread++)
    for (bd_range task; (task = next_task(lists, threads, thread, out->shape[0] >= ROWS_TO_BALANCE)).count;)
      run_head(call, task.begin / heads, task.begin % heads);
  return BD_OK;
}
