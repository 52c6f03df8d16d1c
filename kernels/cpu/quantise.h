/* Turns rows of activations or weights into integers, with one scale for each row and no calibration.
 *
 * A few channels of an encoder are far larger than the rest, and would take the whole range. So both operands first go
 * through a change of basis that leaves their product as it was: each channel of X is multiplied by a factor and the
 * same channel of WEIGHT divided by it, and for bytes the channels are then rotated. */
#pragma once

#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/status.h"
#include "base/tensor.h"
#include "kernels/cpu/rotation.h"
#include "kernels/cpu/tile.h"

enum { LARGEST_BYTE = 127, LARGEST_SHORT = 16383, ZERO_BYTE = 128, SPIKE_HEIGHT = 256 };
static const uint32_t sign_bits = 0x80808080;

/* How far an operand may go. Paired bytes share one byte's range. Shorts are held to a length, so that by
 * Cauchy-Schwarz no sum overflows: x w + w w / 2, with what rounding adds, is below 2^31. */
typedef struct {
  float largest_paired_byte, length_in_shorts;
  bool is_weight;
} limits;
static const limits row_limits = {64, 49000, false}, weight_limits = {63, 32600, true};

INLINE int values_per_word(bd_precision precision) { return precision == BD_INT8 ? 4 : 2; }

/* All ones in the lanes whose word is the first or the second of a pair. */
INLINE vec_bits paired_lanes(int which) { return (vec_bits)(lane_numbers() % TURN_WORDS == which) & -pairs_words(); }

/* A row in the new basis. */
typedef struct {
  float step;    /* between its integers; NaN unless the row is finite */
  bool is_spiky; /* At least half of the lanes stay SPIKE_HEIGHT times below the peak, so under 64 steps. */
} row_range;

INLINE row_range range_in_bytes(vec *out, const void *row, bd_dtype dtype, int64_t width, const vec *factors,
                                limits most) {
  vec peaks = rotate_row(out, row, dtype, width, factors);
  for (int64_t i = 0; SUMS_PAIRS_IN_16_BITS && most.is_weight && i < bd_round_up(width, GROUP) / LANES; i += 2)
    peaks = larger(magnitude(out[i] + out[i + 1]), peaks);
  const vec_bits paired = paired_lanes(0) | paired_lanes(1);
  const vec inverse_ranges = choose(paired, splat(1 / most.largest_paired_byte), splat(1.0f / LARGEST_BYTE));
  return (row_range){.step = lane_max(peaks * inverse_ranges)};
}

INLINE void scale_group(vec *out, vec *peaks, const void *row, bd_dtype dtype, const vec *factors, int64_t first,
                        int64_t left) {
#pragma GCC unroll 16
  for (int i = 0; i < GROUP_VECTORS; i++) {
    const vec x = factors[first / LANES + i] * load(row, dtype, first + i * LANES, bd_max(left - i * LANES, 0));
    peaks[i % 2] = larger_magnitude(peaks[i % 2], out[first / LANES + i] = x);
  }
}

INLINE row_range range_in_shorts(vec *out, const void *row, bd_dtype dtype, int64_t width, const vec *factors,
                                 limits most) {
  vec peaks[2] = {0}, squares[GROUP_VECTORS] = {0};
  int64_t first = 0;
  for (; first + GROUP <= width; first += GROUP) scale_group(out, peaks, row, dtype, factors, first, GROUP);
  if (first < width) scale_group(out, peaks, row, dtype, factors, first, width - first);
  /* Relative to the peak, so that squares neither overflow nor vanish. */
  const vec lane_peaks = larger(peaks[0], peaks[1]);
  const float peak = larger(splat(lane_max(lane_peaks)), splat(1e-30f))[0], inverse = 1 / peak;
  for (const vec *x = out; x < out + bd_round_up(width, GROUP) / LANES; x += GROUP_VECTORS) {
#pragma GCC unroll 16
    for (int i = 0; i < GROUP_VECTORS; i++) squares[i] += (x[i] * inverse) * (x[i] * inverse);
  }
  for (int i = 1; i < GROUP_VECTORS; i++) squares[0] += squares[i];
  const float by_length = sqrtf(lane_sum(squares[0])) / most.length_in_shorts;
  const float high_lanes = lane_sum(choose((vec_bits)(lane_peaks * SPIKE_HEIGHT > peak), splat(1), splat(0)));
  return (row_range){peak * (by_length < 1.0f / LARGEST_SHORT ? 1.0f / LARGEST_SHORT : by_length),
                     .is_spiky = high_lanes > 0 && 2 * high_lanes <= LANES};
}

/* Writes a row in the new basis, in whole groups. */
INLINE row_range change_basis(vec *out, const bd_tensor *matrix, int64_t row, const vec *factors,
                              bd_precision precision, limits most) {
  const int64_t width = matrix->shape[1];
  const char *data = (const char *)matrix->data + row * width * bd_dtype_size(matrix->dtype);
  if (precision == BD_INT8)
    return matrix->dtype == BD_BF16 ? range_in_bytes(out, data, BD_BF16, width, factors, most)
                                    : range_in_bytes(out, data, BD_F32, width, factors, most);
  return matrix->dtype == BD_BF16 ? range_in_shorts(out, data, BD_BF16, width, factors, most)
                                  : range_in_shorts(out, data, BD_F32, width, factors, most);
}

/* Adding one of these rounds a float, and leaves the integer in its low bits. */
#define BYTE_SHIFTER (0x1p23f + ZERO_BYTE)
#define SHORT_SHIFTER 0x1.8p23f

INLINE float inverse_of(float step) { return 1 / (step < 1e-35f ? 1e-35f : step); }

/* A vector of words from x / step: signed shorts, or bytes plus ZERO_BYTE. A word takes one lane of several vectors:
 * the order does not matter to a sum, as long as both operands have the same. */
INLINE vec_bits round_to_words(const vec *x, float step, bd_precision precision) {
  const float inverse = inverse_of(step), shifter = precision == BD_INT8 ? BYTE_SHIFTER : SHORT_SHIFTER;
  vec_bits low[4];
  for (int i = 0; i < values_per_word(precision); i++) low[i] = (vec_bits)(x[i] * inverse + shifter);
  if (precision == BD_INT8) return (low[0] & 0xff) | low[1] << 8 | low[2] << 16 | low[3] << 24;
  return (low[0] & 0xffff) | low[1] << 16;
}

INLINE int32_t write_row_as(word *out, const vec *x, int64_t words, float step, bd_precision precision) {
  typedef uint64_t word_pairs __attribute__((vector_size(sizeof(vec))));
  const vec_bits signs = paired_lanes(1) & (precision == BD_INT8 ? sign_bits : 0);
  vec_ints within_pairs = {0};
  for (; words; words -= LANES, x += values_per_word(precision)) {
    const vec_bits rounded = round_to_words(x, step, precision) ^ signs;
    within_pairs = multiply_add_integers(within_pairs, rounded, (vec_bits)((word_pairs)rounded >> 32), precision);
    for (int lane = 0; lane < LANES; lane += TURN_WORDS, out += TILE_ROWS * TURN_WORDS)
      memcpy(out, (const word *)&rounded + lane, TURN_WORDS * sizeof(word));
  }
  uint32_t start = 0;
  for (int lane = 0; lane < LANES; lane += TURN_WORDS) start -= within_pairs[lane];
  return (int32_t)start;
}

/* Writes a row of X as a tile reads it, and gives the start of its sums. */
INLINE int32_t write_row(word *out, const vec *x, int64_t words, float step, bd_precision precision) {
  return precision == BD_INT8 ? write_row_as(out, x, words, step, BD_INT8)
                              : write_row_as(out, x, words, step, BD_INT16);
}

/* What follows a quantised weight's panels. Each array is whole vectors. */
typedef struct {
  float *scales, *offsets; /* for each output: product = (sum + offset) * scale * the row's step */
  vec *factors;            /* for each channel of X */
} weight_scales;

INLINE int64_t words_of(const bd_call *call) {
  return bd_round_up(call->in[BD_WEIGHT].shape[1], GROUP) / values_per_word(call->attributes.precision);
}

INLINE size_t quantised_weight_bytes(const bd_call *call) {
  const int64_t *shape = call->in[BD_WEIGHT].shape;
  return panels_bytes(words_of(call) + 2, shape[0]) + bd_round_up(shape[1], GROUP) * sizeof(float);
}

INLINE weight_scales scales_of(const bd_call *call) {
  const int64_t outputs = bd_round_up(call->in[BD_WEIGHT].shape[0], LANES);
  float *scales = (float *)call->in[BD_WEIGHT].data + words_of(call) * outputs;
  return (weight_scales){scales, scales + outputs, (vec *)(scales + 2 * outputs)};
}

/* Training leaves small weights on large channels, so the root of a column's length evens out both operands. Random
 * signs keep a row's mean, which is large after GELU, from gathering in one rotated value. */
static void choose_factors(float *factors, float *inverses, const bd_tensor *plain) {
  const int64_t outputs = plain->shape[0], width = plain->shape[1];
#pragma omp parallel for
  for (int64_t first = 0; first < width; first += GROUP) {
    vec squares[GROUP_VECTORS] = {0};
    for (int64_t row = 0; row < outputs; row++) {
      for (int64_t i = 0; i < GROUP && first + i < width; i += LANES) {
        const vec w = load(plain->data, plain->dtype, row * width + first + i, width - first - i);
        squares[i / LANES] += w * w;
      }
    }
    for (int64_t i = first; i < first + GROUP; i++) {
      factors[i] = sqrtf(sqrtf(((const float *)squares)[i - first])) * (bd_random_bits(1, i) & 1 ? -1 : 1);
      inverses[i] = factors[i] == 0 ? 0 : 1 / factors[i];
    }
  }
}

/* Writes one output's weights as signed integers, and its scale. */
static void quantise_output(const bd_call *call, word *out, vec *changed, const bd_tensor *plain, const vec *inverses,
                            int64_t output) {
  const bd_precision precision = call->attributes.precision;
  const float step = change_basis(changed, plain, output, inverses, precision, weight_limits).step;
  for (int64_t i = 0, vectors = words_of(call) / LANES; i < vectors; i++)
    ((vec_bits *)out)[i] = precision == BD_INT8 ? round_to_words(changed + 4 * i, step, BD_INT8) ^ sign_bits
                                                : round_to_words(changed + 2 * i, step, BD_INT16);
  scales_of(call).scales[output] = precision == BD_INT8 ? step / (float)rotation_gain(plain->shape[1]) : step;
}

/* A panel's offsets take away what a row of zeros sums to. */
static void find_offsets(const bd_call *call, int64_t first, int64_t count, vec *changed, word *zeros) {
  const bd_precision precision = call->attributes.precision;
  const int64_t words = words_of(call);
  memset(changed, 0, values_per_word(precision) * words * sizeof(float));
  const int32_t start = write_row(zeros, changed, words, 1, precision);
  const weight_scales s = scales_of(call);
  multiply_tile(&(tile){.precision = precision,
                        .starts = &start,
                        .rows = (const char *)zeros,
                        .row_count = 1,
                        .panel = (const word *)call->in[BD_WEIGHT].data + first * words,
                        .words = words,
                        .columns = count,
                        .sums = s.offsets + first});
  for (int64_t i = first; i < first + count; i++) s.offsets[i] = -s.offsets[i];
}

static bd_status pack_quantised(const bd_call *call, const void *values) {
  bd_tensor plain = call->in[BD_WEIGHT];
  plain.data = (void *)values;
  const int64_t outputs = plain.shape[0], words = words_of(call);
  /* The inverse factors; then for each thread, a row in the new basis and a panel's rows of integers. */
  const int64_t row_words = bd_round_up(plain.shape[1], GROUP), thread_words = row_words + PANEL_COLUMNS * words;
  word *scratch = aligned_alloc(LINE_BYTES, (row_words + thread_words * omp_get_max_threads()) * sizeof(word));
  if (!scratch) return bd_fail(BD_ERR_MEMORY, "out of memory");
  choose_factors((float *)scales_of(call).factors, (float *)scratch, &plain);
#pragma omp parallel for
  for (int64_t first = 0; first < outputs; first += PANEL_COLUMNS) {
    word *changed = scratch + row_words + thread_words * omp_get_thread_num(), *rows = changed + row_words;
    const int64_t count = panel_columns(outputs, first);
    for (int64_t i = 0; i < count; i++)
      quantise_output(call, rows + i * words, (vec *)changed, &plain, (const vec *)scratch, first + i);
    pack_transposed((word *)call->in[BD_WEIGHT].data + first * words, (const char *)rows, words * sizeof(word), count,
                    words);
    find_offsets(call, first, count, (vec *)changed, rows);
  }
  free(scratch);
  return BD_OK;
}

/* A block of X as integers, in one thread's workspace. A spiky row has a second row of shorts, for what the first
 * rounded away. */
typedef struct {
  word *rows, *remainders; /* in tiles */
  row_range *ranges;
  int32_t *starts, *remainder_starts;
} quantised_rows;

/* A remainder's step, over its row's. Remainders are at most a half, which bounds their length. */
INLINE float remainder_step(int64_t words) { return sqrtf(2 * (float)words) / 2 / row_limits.length_in_shorts; }

INLINE size_t quantised_rows_bytes(const bd_call *call, int64_t rows) {
  const int64_t words = (4 + 2 * bd_round_up(rows, TILE_ROWS)) * words_of(call) + 2 * rows;
  return words * sizeof(word) + rows * sizeof(row_range);
}

static int32_t write_remainder(word *out, vec *x, int64_t words, float step) {
  const float inverse = inverse_of(step);
  for (int64_t i = 0; i < 2 * words / LANES; i++)
    x[i] = x[i] * inverse - ((x[i] * inverse + SHORT_SHIFTER) - SHORT_SHIFTER);
  return write_row(out, x, words, remainder_step(words), BD_INT16);
}

static quantised_rows quantise_rows(const bd_call *call, word *workspace, bd_range rows) {
  const bd_precision precision = call->attributes.precision;
  const int64_t words = words_of(call), all_words = bd_round_up(rows.count, TILE_ROWS) * words;
  const vec *factors = scales_of(call).factors;
  vec *changed = (vec *)workspace;
  word *tiles = workspace + 4 * words;
  int32_t *starts = (int32_t *)tiles + 2 * all_words;
  const quantised_rows q = {tiles, tiles + all_words, (row_range *)(starts + 2 * rows.count), starts,
                            starts + rows.count};
  for (int64_t i = 0, tile_at = 0; i < rows.count; tile_at += TILE_ROWS * words) {
    bool has_remainders = false;
    for (int64_t at = tile_at, end = i + next_tile_rows(rows.count - i); i < end; i++, at += TURN_WORDS) {
      const row_range range = change_basis(changed, &call->in[BD_X], rows.begin + i, factors, precision, row_limits);
      q.ranges[i] = range;
      q.starts[i] = write_row(q.rows + at, changed, words, range.step, precision);
      /* The whole tile will be multiplied, and what its other rows held before could overflow. */
      if (range.is_spiky && !has_remainders) memset(q.remainders + tile_at, 0, TILE_ROWS * words * sizeof(word));
      has_remainders |= range.is_spiky;
      q.remainder_starts[i] = range.is_spiky ? write_remainder(q.remainders + at, changed, words, range.step) : 0;
    }
  }
  return q;
}
