/* The inner loop of every product: a few rows times one panel, with the sums in registers.
 *
 * It works on 32-bit words, each one fp32 value or two bf16 values that are neighbours along the sum.
 * The rows are read where they lie. A panel is [words, columns], with its columns rounded up to whole vectors. */
#pragma once

#include "kernels/cpu/vector.h"

/* Sums, one row of the panel and one broadcast fill the 32 or 16 vector registers. */
enum { TILE_ROWS = 6, PANEL_VECTORS = LANES == 16 ? 4 : 2, PANEL_COLUMNS = PANEL_VECTORS * LANES, LINE_BYTES = 64 };

typedef uint32_t __attribute__((may_alias, aligned(2))) word;

typedef struct {
  bd_dtype dtype;
  const char *rows;
  int64_t row_bytes, row_count; /* at most TILE_ROWS */
  const word *panel;
  int64_t words, columns; /* at most PANEL_COLUMNS */
  float *sums;            /* receives whole vectors */
  int64_t sums_stride;
  const char *upcoming; /* `words` cache lines that a later tile will need, or NULL */
} tile;

INLINE int64_t words_in(int64_t values, bd_dtype dtype) { return dtype == BD_BF16 ? (values + 1) / 2 : values; }

/* Matrices of `columns` in all are cut into panels, of which only the last is narrow. */
INLINE int64_t panel_columns(int64_t columns, int64_t first_column) {
  return bd_min(PANEL_COLUMNS, columns - first_column);
}
INLINE size_t panels_bytes(int64_t words, int64_t columns) {
  return words * bd_round_up(columns, LANES) * sizeof(word);
}

/* Rows are dealt evenly, since a tile of one or two has too few sums to hide the multiplier's latency. */
INLINE int64_t next_tile_rows(int64_t left) {
  return left >= 4 * TILE_ROWS ? TILE_ROWS : bd_ceil_div(left, bd_ceil_div(left, TILE_ROWS));
}

INLINE vec multiply_add(vec sum, vec_bits a, vec_bits b, bool bf16) {
  if (!bf16) return sum + (vec)a * (vec)b;
#ifdef __AVX512BF16__
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
  return sum + (vec)(a << 16) * (vec)(b << 16) + (vec)(a & 0xffff0000) * (vec)(b & 0xffff0000);
#endif
}

INLINE void multiply_fixed(const tile *t, bool bf16, int vectors, int rows) {
  vec sums[TILE_ROWS][PANEL_VECTORS];
#pragma GCC unroll 32
  for (int i = 0; i < rows * vectors; i++) sums[i / vectors][i % vectors] = (vec){0};
  const vec_bits *panel = (const vec_bits *)t->panel;
  const char *left = t->rows, *upcoming = t->upcoming ? t->upcoming : (const char *)panel;
  const int64_t row_bytes = t->row_bytes, line_step = t->upcoming ? LINE_BYTES : 0;
  for (int64_t count = t->words; count; count--, panel += vectors, left += sizeof(word), upcoming += line_step) {
    __builtin_prefetch(upcoming, 0, 2);
#pragma GCC unroll 32
    for (int i = 0; i < rows * vectors; i++) {
      const vec_bits broadcast = *(const word *)(left + i / vectors * row_bytes) + (vec_bits){0};
      vec *sum = &sums[i / vectors][i % vectors];
      *sum = multiply_add(*sum, broadcast, panel[i % vectors], bf16);
    }
  }
  float *out = t->sums;
  const int64_t stride = t->sums_stride;
#pragma GCC unroll 32
  for (int i = 0; i < rows * vectors; i++)
    memcpy(out + i / vectors * stride + i % vectors * LANES, &sums[i / vectors][i % vectors], sizeof(vec));
}

/* Each level below turns one size into a constant, so that the sums get registers. */
INLINE void multiply_by_rows(const tile *t, bool bf16, int vectors) {
  switch (t->row_count) {
    case 1: multiply_fixed(t, bf16, vectors, 1); break;
    case 2: multiply_fixed(t, bf16, vectors, 2); break;
    case 3: multiply_fixed(t, bf16, vectors, 3); break;
    case 4: multiply_fixed(t, bf16, vectors, 4); break;
    case 5: multiply_fixed(t, bf16, vectors, 5); break;
    default: multiply_fixed(t, bf16, vectors, TILE_ROWS);
  }
}

INLINE void multiply_by_vectors(const tile *t, bool bf16) {
  const int64_t vectors = bd_ceil_div(t->columns, LANES);
  if (vectors == 1) multiply_by_rows(t, bf16, 1);
  if (vectors == 2) multiply_by_rows(t, bf16, 2);
  if (vectors == 3 && PANEL_VECTORS > 2) multiply_by_rows(t, bf16, PANEL_VECTORS - 1);
  if (vectors == 4 && PANEL_VECTORS > 2) multiply_by_rows(t, bf16, PANEL_VECTORS);
}

__attribute__((noinline, unused)) static void multiply_tile(const tile *t) {
  if (t->dtype == BD_BF16) {
    multiply_by_vectors(t, true);
  } else {
    multiply_by_vectors(t, false);
  }
}

/* Turns `count` rows into the columns of consecutive panels. Column c's panel starts at panels + c * words. */
__attribute__((unused)) static void pack_transposed(word *restrict panels, const char *rows, int64_t row_bytes,
                                                    int64_t count, int64_t words) {
  for (int64_t first = 0; first < count; first += LANES) {
    const int64_t panel_start = first / PANEL_COLUMNS * PANEL_COLUMNS, lanes = bd_min(LANES, count - first);
    const int64_t stride = bd_round_up(panel_columns(count, panel_start), LANES);
    word *to = panels + panel_start * words + first - panel_start;
    for (int64_t w = 0; w < words; w++) {
      *(vec_bits *)(to + w * stride) = (vec_bits){0};
      for (int64_t lane = 0; lane < lanes; lane++)
        to[w * stride + lane] = ((const word *)(rows + (first + lane) * row_bytes))[w];
    }
  }
}

/* The same for a dense matrix, on all threads. */
__attribute__((unused)) static void pack_matrix(word *panels, const word *rows, int64_t count, int64_t words) {
#pragma omp parallel for
  for (int64_t first = 0; first < count; first += PANEL_COLUMNS)
    pack_transposed(panels + first * words, (const char *)(rows + first * words), words * sizeof(word),
                    panel_columns(count, first), words);
}
