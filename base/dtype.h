#pragma once

#include "base/common.h"

BD_BEGIN_C

static inline size_t bd_dtype_size(bd_dtype dtype) {
  return dtype == BD_E4M3 ? 1 : dtype == BD_F16 || dtype == BD_BF16 ? 2 : dtype == BD_F64 ? 8 : 4;
}

/* Rows of e4m3 are padded, and each has a scale: see e4m3.h. */
static inline int64_t bd_e4m3_stride(int64_t width) { return bd_round_up(width, 16); }
static inline size_t bd_row_bytes(bd_dtype dtype, int64_t width) {
  return dtype == BD_E4M3 ? bd_e4m3_stride(width) + sizeof(float) : width * bd_dtype_size(dtype);
}

static inline bool bd_is_float(bd_dtype dtype) { return dtype == BD_F32 || dtype == BD_F16 || dtype == BD_BF16; }

/* "fp32", "bf16", "int32" and so on. */
const char *bd_dtype_name(bd_dtype dtype);

enum { BD_PRECISIONS = BD_INT16 + 1 };

static inline bool bd_is_8_bit(bd_precision precision) { return precision == BD_INT8 || precision == BD_FP8; }

/* "int8", "int16" or "fp8". */
const char *bd_precision_name(bd_precision precision);

/* Between the floating-point types and bare e4m3, rounding to nearest even; or a copy within one type. No overlap. */
void bd_convert(void *to, bd_dtype to_dtype, const void *from, bd_dtype from_dtype, size_t count);

/* A range of the sum of several arrays, taken in their order and in fp32 or better, and rounded once. */
void bd_add_arrays(void *out, const void *const *terms, int term_count, bd_dtype dtype, bd_range range);

BD_END_C
