// Found before the real ptx_half2.cuh.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/ptx.cuh"

template <class Function, class... Pairs>
uint32_t on_both_halves(Function function, Pairs... pairs) {
  return pack<half>(function(unpack<half>(pairs, 0)...), function(unpack<half>(pairs, 1)...));
}

inline uint32_t half2_multiply(uint32_t a, uint32_t b) {
  return on_both_halves([](float x, float y) { return x * y; }, a, b);
}

inline uint32_t half2_fma(uint32_t a, uint32_t b, uint32_t c) { return on_both_halves(fmaf, a, b, c); }
inline uint32_t half2_tanh(uint32_t a) { return on_both_halves(tanhf, a); }

inline uint32_t half2_larger_magnitude(uint32_t a, uint32_t b) {
  return on_both_halves([](float x, float y) { return copysignf(fmaxf(fabsf(x), fabsf(y)), x * y); }, a, b);
}

inline uint16_t half2_to_e4m3(uint32_t a) {
  return __nv_fp8x2_e4m3(float2{unpack<half>(a, 0), unpack<half>(a, 1)}).__x;
}
