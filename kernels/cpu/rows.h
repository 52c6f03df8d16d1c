/* Every row-wise operation, plain or fused. Under a norm, a row is summed into the thread's buffer and normalised from
 * there, so each operand crosses the memory bus once. */
#pragma once

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/standardize.h"

typedef struct {
  source terms[BD_TERMS], bias;
  bd_activation activation;
} row_operands;

/* A term that is absent, or whose row another rank holds, has no data. */
INLINE source term_at(const bd_call *call, int t, int64_t row, int64_t column, int64_t width) {
  const bd_tensor *term = &call->in[bd_terms[t]], *wanted = &call->in[bd_term_rows[t]];
  if (bd_present(wanted)) row = ((const int32_t *)wanted->data)[row] - term->origin[0];
  const bool held = bd_present(term) && (!bd_present(wanted) || (row >= 0 && row < bd_row_count(term)));
  return held ? dense_source(term, row * width + column) : (source){0};
}

INLINE row_operands operands_at(const bd_call *call, int64_t row, int64_t column, int64_t width) {
  row_operands r = {.bias = broadcast_source(&call->in[BD_BIAS], column, 1, 0),
                    .activation = call->attributes.activation};
  for (int t = 0; t < BD_TERMS; t++) r.terms[t] = term_at(call, t, row, column, width);
  return r;
}

INLINE vec row_sum(void *operands, bd_dtype dtype, int64_t i, int64_t left) {
  (void)dtype;
  const row_operands *r = operands;
  vec sum = fetch_f32(r->bias, i, left);
#pragma GCC unroll 3
  for (int t = 0; t < BD_TERMS; t++)
    if (r->terms[t].data) sum += load(r->terms[t].data, r->terms[t].dtype, i, left);
  return sum;
}

INLINE vec activated_sum(void *operands, bd_dtype dtype, int64_t i, int64_t left) {
  return activate(((const row_operands *)operands)->activation, row_sum(operands, dtype, i, left), false);
}

static void write_sum(sink out, int64_t at, int64_t count, row_operands r) {
  if (r.activation == BD_IDENTITY) {
    write_run(out, at, count, row_sum, &r, out.dtype);
  } else {
    write_run(out, at, count, activated_sum, &r, out.dtype);
  }
}

static bool has_rows(const bd_call *call) {
  const bd_tensor *in = call->in;
  return bd_present(&in[BD_BIAS]) || bd_present(&in[BD_X_ROWS]) || bd_present(&in[BD_Y_ROWS]) ||
         bd_present(&in[BD_Z_ROWS]);
}

typedef struct {
  const char *row, *upcoming;
} gathered_operands;

INLINE vec gathered(void *operands, bd_dtype dtype, int64_t i, int64_t left) {
  const gathered_operands *g = operands;
  __builtin_prefetch(g->upcoming + i * bd_dtype_size(dtype));
  return load(g->row, dtype, i, left);
}

/* A plain gather waits on memory at each row's start, unless the rows to come are fetched meanwhile. */
static void gather_part(const void *job, team_member me) {
  const bd_call *call = job;
  const bd_dtype dtype = call->in[BD_X].dtype;
  const int64_t width = bd_row_width(call->out), ahead = bd_ceil_div(FETCHED_AHEAD, width * bd_dtype_size(dtype));
  const bd_range rows = part_for(me, bd_row_count(call->out), 1);
  const sink out = sink_for(call->out, width);
  for (int64_t row = rows.begin, end = row + rows.count; row < end; row++) {
    const char *own = term_at(call, 0, row, 0, width).data;
    const char *upcoming = term_at(call, 0, bd_min(row + ahead, end - 1), 0, width).data;
    if (own) write_run(out, row * width, width, gathered, &(gathered_operands){own, upcoming ? upcoming : own}, dtype);
    if (!own) write_sum(out, row * width, width, (row_operands){0});
  }
  finish_writing(out);
}

static void sum_part(const void *job, team_member me) {
  const bd_call *call = job;
  const int64_t values = bd_elements(call->out), width = has_rows(call) ? bd_row_width(call->out) : values;
  const bd_range part = part_for(me, values, 64);
  const sink outs[] = {sink_for(&call->out[0], width), sink_for(&call->out[1], width)};
  int64_t row = part.begin / width, column = part.begin % width;
  for (int64_t left = part.count; left;) {
    const int64_t count = bd_min(bd_min(width - column, left), BLOCK_VALUES);
    for (int o = 0; o < BD_ROW_WISE_OUTPUTS && bd_present(&call->out[o]); o++)
      write_sum(outs[o], row * width + column, count, operands_at(call, row, column, width));
    left -= count;
    column += count;
    if (column == width) row++, column = 0;
  }
  for (int o = 0; o < BD_ROW_WISE_OUTPUTS; o++) finish_writing(outs[o]);
}

typedef struct {
  row_operands in;
  float *buffer;
  run_tally tally;
} kept_operands;

INLINE vec keep(kept_operands *k, vec sum, int64_t i, int64_t left) {
  store(k->buffer, BD_F32, i, left, sum);
  tally(&k->tally, sum, left);
  return sum;
}

INLINE vec kept_sum(void *operands, bd_dtype dtype, int64_t i, int64_t left) {
  return keep(operands, row_sum(&((kept_operands *)operands)->in, dtype, i, left), i, left);
}

/* A branch and a residual of one type, the usual case, need no test for each vector. */
static bool is_pair(const source *terms) {
  return terms[0].data && terms[1].data && !terms[2].data && terms[0].dtype == terms[1].dtype;
}

INLINE vec kept_pair(void *operands, bd_dtype dtype, int64_t i, int64_t left) {
  const row_operands *r = &((kept_operands *)operands)->in;
  const vec biased = fetch_f32(r->bias, i, left) + load(r->terms[0].data, dtype, i, left);
  return keep(operands, biased + load(r->terms[1].data, dtype, i, left), i, left);
}

/* Writes a row's sum to `out`, from `at`, and to the buffer. */
static bd_moments sum_row(const bd_call *call, int64_t row, int64_t width, float *buffer, sink out, int64_t at) {
  bd_moments moments = {0};
  for (int64_t first = 0; first < width; first += PIVOTED_VALUES) {
    const int64_t count = bd_min(width - first, PIVOTED_VALUES);
    kept_operands k = {.in = operands_at(call, row, first, width), .buffer = buffer + first};
    if (k.in.activation != BD_IDENTITY) {
      write_sum((sink){(char *)buffer, BD_F32, false}, first, count, k.in);
      k.in = (row_operands){.bias = {(char *)k.buffer, BD_F32, 0}};
    }
    k.tally = start_tally(row_sum(&k.in, BD_F32, 0, count), count);
    if (is_pair(k.in.terms) && k.in.terms[0].dtype == out.dtype) {
      write_run(out, at + first, count, kept_pair, &k, out.dtype);
    } else {
      write_run(out, at + first, count, kept_sum, &k, out.dtype);
    }
    finish_tally(&k.tally, &moments, count);
  }
  return moments;
}

typedef struct {
  const float *sum;
  standard_form form;
  source gamma, beta;
  source upcoming[2]; /* the next row's first terms, which keep memory busy meanwhile */
} norm_operands;

INLINE vec normalised(void *operands, bd_dtype dtype, int64_t i, int64_t left) {
  (void)dtype;
  const norm_operands *n = operands;
  for (int t = 0; t < 2; t++) __builtin_prefetch(n->upcoming[t].data + i * bd_dtype_size(n->upcoming[t].dtype));
  return standardized(load(n->sum, BD_F32, i, left), n->form) * fetch_f32(n->gamma, i, left) +
         fetch_f32(n->beta, i, left);
}

static void norm_part(const void *job, team_member me) {
  const bd_call *call = job;
  const int64_t width = bd_row_width(call->out);
  const bd_range rows = part_for(me, bd_row_count(call->out), 1);
  const sink outs[] = {sink_for(&call->out[0], width), sink_for(&call->out[1], width)};
  const source gamma = broadcast_source(&call->in[BD_GAMMA], 0, 1, 1),
               beta = broadcast_source(&call->in[BD_BETA], 0, 1, 0);
  void *buffer = thread_workspace(call, me.index);
  const source sum = {buffer, BD_F32, 0};
  const bool keeps_sum = call->attributes.keeps_sum && bd_present(&call->out[1]);
  const int results = 1 + (bd_present(&call->out[1]) && !keeps_sum);
  for (int64_t row = rows.begin; row < rows.begin + rows.count; row++) {
    const bd_moments moments = keeps_sum ? sum_row(call, row, width, buffer, outs[1], row * width)
                                         : sum_row(call, row, width, buffer, (sink){buffer, BD_F32, false}, 0);
    const row_operands next = operands_at(call, bd_min(row + 1, rows.begin + rows.count - 1), 0, width);
    norm_operands n = {buffer,
                       standard_form_of(moments, 1.0 / width, &call->attributes),
                       gamma,
                       beta,
                       {next.terms[0].data ? next.terms[0] : sum, next.terms[1].data ? next.terms[1] : sum}};
    for (int o = 0; o < results; o++) write_run(outs[o], row * width, width, normalised, &n, outs[o].dtype);
  }
  for (int o = 0; o < BD_ROW_WISE_OUTPUTS; o++) finish_writing(outs[o]);
}

/* With nothing fused, a norm needs no buffer, and threads can share a long row. */
static bool is_plain_norm(const bd_call *call) {
  return call->op == BD_OP_LAYER_NORM && !has_rows(call) && !bd_present(&call->in[BD_Y]) &&
         !bd_present(&call->in[BD_Z]) && !bd_present(&call->out[1]) && call->attributes.activation == BD_IDENTITY;
}

static bd_call as_standardize(const bd_call *call) {
  bd_call norm = *call;
  norm.attributes.reduced = 1U << (call->in[BD_X].dims - 1);
  return norm;
}

static bd_status prepare_rows(bd_backend *backend, bd_call *call) {
  if (!is_plain_norm(call)) return call->op == BD_OP_LAYER_NORM ? prepare_row_buffer(backend, call) : BD_OK;
  bd_call norm = as_standardize(call);
  const bd_status status = prepare_standardize(backend, &norm);
  call->workspace_bytes = norm.workspace_bytes;
  call->workspace_stride = norm.workspace_stride;
  return status;
}

static bd_status run_rows(bd_backend *backend, const bd_call *call) {
  if (is_plain_norm(call)) {
    const bd_call norm = as_standardize(call);
    return run_standardize(backend, &norm);
  }
  if (call->op == BD_OP_GATHER && !bd_present(&call->out[1])) {
    share_work(gather_part, call, bd_elements(call->out));
    return BD_OK;
  }
  const int cost = call->op == BD_OP_LAYER_NORM || call->attributes.activation != BD_IDENTITY ? 2 : 1;
  share_work(call->op == BD_OP_LAYER_NORM ? norm_part : sum_part, call, cost * bd_elements(call->out));
  return BD_OK;
}

static void gate_part(const void *job, team_member me) {
  const bd_call *call = job;
  const bd_tensor x = call->in[BD_X], out = call->out[0];
  const bd_activation activation = call->attributes.activation;
  const int64_t width = bd_row_width(&out);
  const bd_range rows = part_for(me, bd_row_count(&out), 1);
  for (int64_t row = rows.begin; row < rows.begin + rows.count; row++) {
    for (int64_t i = 0; i < width; i += LANES) {
      const vec gate = activate(activation, load(x.data, x.dtype, 2 * row * width + i, width - i), false);
      store(out.data, out.dtype, row * width + i, width - i,
            gate * load(x.data, x.dtype, (2 * row + 1) * width + i, width - i));
    }
  }
}

static bd_status run_gate(bd_backend *backend, const bd_call *call) {
  (void)backend;
  share_work(gate_part, call, bd_elements(&call->in[BD_X]));
  return BD_OK;
}
