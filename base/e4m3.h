/* The operands of an fp8 product. A tensor of BD_E4M3 is its rows, each padded with zeros to whole 16-byte pieces, and
 * then one fp32 scale for each row. A value is its byte times its row's scale, or times the tensor's fixed scale if it
 * has one. */
#pragma once

#include "base/tensor.h"

BD_BEGIN_C

/* A row's largest magnitude becomes the largest number, so nothing saturates and an outlier is exact.
 * A row that is smaller than the least peak, such as one of zeros, is scaled as if it had that. */
#define BD_E4M3_LARGEST 448.0F
#define BD_E4M3_LEAST_PEAK 1e-30F

/* Fixed scales: of the sums before a norm, which have outliers, and of other activations. e4m3 is floating point, so
 * room to spare costs only the digits of the smallest values. A row that does not fit gets a NaN in place of a clipped
 * value, which reaches the check on its sequence's result. */
#define BD_E4M3_SUM_SCALE 8.0F
#define BD_E4M3_ACTIVATION_SCALE 1.0F

static inline uint8_t *bd_e4m3_row(const bd_tensor *matrix, int64_t row) {
  return (uint8_t *)matrix->data + row * bd_e4m3_stride(matrix->shape[1]);
}

static inline float *bd_e4m3_scales(const bd_tensor *matrix) { return (float *)bd_e4m3_row(matrix, matrix->shape[0]); }

/* In host memory. A value that is not finite becomes NaN. */
void bd_quantise_row(const bd_tensor *matrix, int64_t row, const float *values);
void bd_dequantise_row(float *values, const bd_tensor *matrix, int64_t row);

BD_END_C
