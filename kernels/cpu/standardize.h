/* MOMENTS and STANDARDIZE, over any dimensions.
 *
 * The dimensions before the first reduced one cut X into slabs, each with statistics of its own. A thread sums a few
 * slabs and then standardises them from its cache. Where slabs are too few to deal out, threads share them, and meet
 * once to add up their sums. */
#pragma once

#include "kernels/cpu/standard_runs.h"

enum {
  BLOCK_VALUES = 8192,
  FEW_SLABS = 4, /* for each thread; with more, an uneven deal wastes little */
};

typedef struct {
  const bd_call *call;
  int64_t slabs, slab_values, slab_statistics, population;
  int64_t spread; /* columns for each statistic */
  bd_layout summed, written;
} norm_job;

static unsigned leading_kept(const bd_call *call) {
  const unsigned reduced = call->attributes.reduced;
  return reduced ? (reduced & -reduced) - 1 : BD_ALL_DIMS;
}

static norm_job plan_norm(const bd_call *call) {
  const unsigned leading = leading_kept(call), reduced = call->attributes.reduced;
  const bd_columns columns = bd_columns_of(call);
  const bd_tensor *x = &call->in[BD_X];
  return (norm_job){call,
                    bd_extent(call, leading),
                    bd_extent(call, ~leading),
                    bd_extent(call, ~leading & ~reduced),
                    bd_population(call),
                    columns.spread,
                    bd_broadcast_layout(x, NULL, NULL, columns.reduced),
                    bd_broadcast_layout(x, &call->in[BD_GAMMA], &call->in[BD_BETA], columns.reduced)};
}

/* A thread's workspace. Each array has an entry for every column of the slabs in hand. */
typedef struct {
  bd_moments *columns, *totals;
  standard_forms forms;
  column_tally tally;
} norm_buffers;
enum { COLUMN_BYTES = 2 * sizeof(bd_moments) + 6 * sizeof(float) };

static norm_buffers norm_buffers_of(const bd_call *call, int thread, int64_t columns) {
  const int64_t n = bd_round_up(columns, LANES);
  bd_moments *moments = thread_workspace(call, thread);
  float *f = (float *)(moments + 2 * n);
  return (norm_buffers){moments,
                        moments + n,
                        {f, f + n, f + 2 * n},
                        {.pivots = (vec *)(f + 3 * n), .sums = (vec *)(f + 4 * n), .squares = (vec *)(f + 5 * n)}};
}

/* A shared part may begin and end in mid-slab. */
static bd_status prepare_standardize(bd_backend *backend, bd_call *call) {
  (void)backend;
  const norm_job job = plan_norm(call);
  const int64_t slab_columns = job.slab_statistics * bd_columns_of(call).most_spread;
  const int64_t columns = bd_max(bd_min(job.slabs, FEW_SLABS + 2) * slab_columns, BLOCK_VALUES);
  reserve_per_thread(call, bd_round_up(columns, LANES) * COLUMN_BYTES);
  return BD_OK;
}

static bd_range slabs_under(const norm_job *job, bd_range values) {
  const int64_t first = values.begin / job->slab_values;
  return (bd_range){first, values.count ? bd_ceil_div(values.begin + values.count, job->slab_values) - first : 0};
}

static bd_range shared_part(const norm_job *job, team_member me) {
  return part_for(me, job->slabs * job->slab_values, 64);
}

/* A thread's values, the slabs under them, and its buffers for those. */
typedef struct {
  bd_range values, slabs;
  int64_t first_column, columns;
  norm_buffers buffers;
} norm_block;

static norm_block block_of(const norm_job *job, bd_range values, int thread) {
  const bd_range slabs = slabs_under(job, values);
  const int64_t each = job->slab_statistics * job->spread;
  return (norm_block){values, slabs, slabs.begin * each, slabs.count * each,
                      norm_buffers_of(job->call, thread, slabs.count * each)};
}

static void sum_block(const norm_job *job, norm_block *block) {
  const bd_layout *layout = &job->summed;
  norm_buffers *b = &block->buffers;
  memset(b->columns, 0, block->columns * sizeof *b->columns);
  for (cursor c = first_run(layout, block->values); c.count; next_run(layout, &c)) {
    bd_moments *to = b->columns + (c.offset[BD_STATISTIC] - block->first_column);
    const source x = dense_source(&job->call->in[BD_X], c.at);
    if (layout->stride[BD_STATISTIC][0]) {
      add_rows(&b->tally, to, x, take_like_runs(layout, &c, rows_at_once(x.dtype)), c.count);
    } else {
      add_run(to, x, c.count);
    }
  }
  finish_columns(&b->tally);
}

/* Adds the columns that a thread has summed, for the slabs `theirs`, to the totals of the slabs `mine`. */
static void add_to_totals(const norm_job *job, bd_moments *totals, bd_range mine, const bd_moments *columns,
                          bd_range theirs) {
  const int64_t each = job->slab_statistics, end = bd_min(mine.begin + mine.count, theirs.begin + theirs.count) * each;
  for (int64_t s = bd_max(mine.begin, theirs.begin) * each; s < end; s++) {
    const bd_moments *column = columns + (s - theirs.begin * each) * job->spread;
    bd_moments *total = totals + (s - mine.begin * each);
    for (int64_t i = 0; i < job->spread; i++) total->sum += column[i].sum, total->squares += column[i].squares;
  }
}

/* The statistics of a block's slabs, from its sums and those of the `team` that shares them. */
static const bd_moments *find_totals(const norm_job *job, const norm_block *block, int team) {
  const bd_tensor *given = &job->call->in[BD_WHOLE_MOMENTS];
  const norm_buffers *b = &block->buffers;
  if (bd_present(given)) return (const bd_moments *)given->data + block->slabs.begin * job->slab_statistics;
  if (team == 1 && job->spread == 1) return b->columns;
  memset(b->totals, 0, block->slabs.count * job->slab_statistics * sizeof *b->totals);
  if (team == 1) {
    add_to_totals(job, b->totals, block->slabs, b->columns, block->slabs);
    return b->totals;
  }
#pragma omp barrier
  for (team_member other = {0, team}; other.index < team; other.index++)
    add_to_totals(job, b->totals, block->slabs, thread_workspace(job->call, other.index),
                  slabs_under(job, shared_part(job, other)));
  return b->totals;
}

/* A shared slab is reported by the thread that has its start. */
static void report_moments(const norm_job *job, const norm_block *block, const bd_moments *totals) {
  const int64_t each = job->slab_statistics, skipped = block->values.count && block->values.begin % job->slab_values;
  memcpy((bd_moments *)job->call->out[0].data + (block->slabs.begin + skipped) * each, totals + skipped * each,
         (block->slabs.count - skipped) * each * sizeof *totals);
}

static void find_forms(const norm_job *job, const norm_block *block, const bd_moments *totals) {
  const standard_forms forms = block->buffers.forms;
  const double per_value = 1.0 / job->population;
  for (int64_t s = 0, i = 0; i < block->columns; s++) {
    const standard_form form = standard_form_of(totals[s], per_value, &job->call->attributes);
    for (const int64_t end = i + job->spread; i < end; i++)
      forms.centres[i] = form.centre, forms.scales[i] = form.scale, forms.shifts[i] = form.shift;
  }
}

/* Meanwhile the block that lies `distance` values on is summed into `later`. */
static void write_block(const norm_job *job, norm_block *block, sink out, int64_t distance, bd_moments *later) {
  const bd_tensor *in = job->call->in;
  const bd_layout *layout = &job->written;
  const int64_t gamma_step = layout->stride[BD_FACTOR][0], beta_step = layout->stride[BD_SUMMAND][0];
  const standard_forms f = block->buffers.forms;
  memset(later, 0, block->columns * sizeof *later);
  for (cursor c = first_run(layout, block->values); c.count; next_run(layout, &c)) {
    const int64_t s = c.offset[BD_STATISTIC] - block->first_column;
    for (int64_t i = 0, count; i < c.count; i += count) {
      const run_sources sources = {dense_source(&in[BD_X], c.at + i),
                                   broadcast_source(&in[BD_GAMMA], c.offset[BD_FACTOR] + i * gamma_step, gamma_step, 1),
                                   broadcast_source(&in[BD_BETA], c.offset[BD_SUMMAND] + i * beta_step, beta_step, 0),
                                   dense_source(&in[BD_X], c.at + i + distance)};
      if (layout->stride[BD_STATISTIC][0]) {
        const int64_t at = c.at, rows = take_like_runs(layout, &c, rows_at_once(sources.x.dtype));
        count = c.count;
        write_with_column_statistics(out, at, rows, count, sources,
                                     (standard_forms){f.centres + s, f.scales + s, f.shifts + s}, &block->buffers.tally,
                                     later + s);
      } else {
        count = bd_min(c.count - i, PIVOTED_VALUES);
        write_with_one_statistic(out, c.at + i, count, sources, (standard_form){f.centres[s], f.scales[s], f.shifts[s]},
                                 later + s);
      }
    }
  }
  finish_columns(&block->buffers.tally);
}

/* Takes `values` in blocks of `step`. Those that a team shares are one block, even if it is empty. */
static void standardize_range(const norm_job *job, bd_range values, int64_t step, int thread, int team) {
  const bd_call *call = job->call;
  const sink out = sink_for(call->out, job->written.shape[0]);
  const int64_t end = values.begin + values.count;
  const bool given = bd_present(&call->in[BD_WHOLE_MOMENTS]);
  bool summed = false;
  int64_t at = values.begin;
  do {
    norm_block block = block_of(job, (bd_range){at, bd_min(step, end - at)}, thread);
    if (!summed && !given) sum_block(job, &block);
    const bd_moments *totals = find_totals(job, &block, team);
    if (call->op == BD_OP_MOMENTS) {
      report_moments(job, &block, totals);
      continue;
    }
    find_forms(job, &block, totals);
    /* With no like block to follow, this one is summed again, to no purpose and where the team does not look. */
    summed = !given && team == 1 && at + 2 * step <= end;
    write_block(job, &block, out, summed ? step : 0, summed ? block.buffers.columns : block.buffers.totals);
  } while ((at += step) < end);
  finish_writing(out);
}

static void standardize_part(const void *shared, team_member me) {
  const norm_job *job = shared;
  if (job->slabs % me.count && job->slabs < FEW_SLABS * me.count && job->slab_values > BLOCK_VALUES) {
    const bd_range values = shared_part(job, me);
    standardize_range(job, values, values.count, me.index, me.count);
  } else {
    standardize_range(job, part_for(me, job->slabs * job->slab_values, job->slab_values),
                      bd_max(BLOCK_VALUES / job->slab_values, 1) * job->slab_values, me.index, 1);
  }
}

static bd_status run_standardize(bd_backend *backend, const bd_call *call) {
  (void)backend;
  const norm_job job = plan_norm(call);
  /* An empty share of a reduced dimension has moments of zero. */
  if (!job.slab_values) memset(call->out[0].data, 0, bd_bytes(call->out));
  if (job.slab_values) share_work(standardize_part, &job, job.slabs * job.slab_values);
  return BD_OK;
}
