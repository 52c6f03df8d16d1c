#include "base/e4m3.h"

#include <math.h>
#include <string.h>

typedef union {
  float value;
  uint32_t bits;
} float_bits;

/* Magnitudes order as their bits do, and integers vectorise. NaN comes out on top. */
BD_VECTORISED static float peak_of(const float *values, int64_t count) {
  uint32_t peak = (float_bits){BD_E4M3_LEAST_PEAK}.bits;
  for (int64_t i = 0; i < count; i++) {
    const uint32_t magnitude = (float_bits){fabsf(values[i])}.bits;
    peak = magnitude > peak ? magnitude : peak;
  }
  return (float_bits){.bits = peak}.value;
}

void bd_quantise_row(const bd_tensor *matrix, int64_t row, const float *values) {
  const int64_t width = matrix->shape[1];
  const float peak = peak_of(values, width);
  const float limit = matrix->fixed_scale != 0 ? matrix->fixed_scale * BD_E4M3_LARGEST : peak;
  const float factor = peak <= limit ? BD_E4M3_LARGEST / limit : NAN;
  uint8_t *bytes = bd_e4m3_row(matrix, row);
  float scaled[256];
  for (int64_t done = 0; done < width; done += BD_COUNT(scaled)) {
    const int64_t step = bd_min(BD_COUNT(scaled), width - done);
    for (int64_t i = 0; i < step; i++) scaled[i] = values[done + i] * factor;
    bd_convert(bytes + done, BD_E4M3, scaled, BD_F32, step);
  }
  memset(bytes + width, 0, bd_e4m3_stride(width) - width);
  bd_e4m3_scales(matrix)[row] = limit / BD_E4M3_LARGEST;
}

void bd_dequantise_row(float *values, const bd_tensor *matrix, int64_t row) {
  const float scale = matrix->fixed_scale != 0 ? matrix->fixed_scale : bd_e4m3_scales(matrix)[row];
  bd_convert(values, BD_F32, bd_e4m3_row(matrix, row), BD_E4M3, matrix->shape[1]);
  for (int64_t i = 0; i < matrix->shape[1]; i++) values[i] *= scale;
}
