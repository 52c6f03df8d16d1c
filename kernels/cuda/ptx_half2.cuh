// Instructions of sm_89 and up on two fp16 values in one register.
#pragma once

#include "kernels/cuda/ptx.cuh"

DEVICE uint32_t half2_multiply(uint32_t a, uint32_t b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE uint32_t half2_fma(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

DEVICE uint32_t half2_tanh(uint32_t a) {
  asm("tanh.approx.f16x2 %0, %0;" : "+r"(a));
  return a;
}

// With any sign. It passes over a NaN.
DEVICE uint32_t half2_larger_magnitude(uint32_t a, uint32_t b) {
  asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// It saturates, but keeps a NaN.
DEVICE uint16_t half2_to_e4m3(uint32_t a) {
  uint16_t bytes;
  asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(bytes) : "r"(a));
  return bytes;
}
