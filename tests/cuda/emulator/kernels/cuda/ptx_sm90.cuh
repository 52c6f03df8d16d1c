// Found before the real ptx_sm90.cuh. A product is finished at once, so fences and waits go unchecked.
#pragma once

#include "kernels/cuda/ptx.cuh"

// An element of the rows that a wgmma descriptor points at. The swizzle acts on the final address.
template <class T>
float described(uint64_t descriptor, int row, int column) {
  const uint32_t span = descriptor >> 62 == 1 ? 128 : 64, group_stride = (descriptor >> 32 & 0x3fff) * 16;
  const uint32_t address = (descriptor & 0x3fff) * 16 + row / 8 * group_stride + row % 8 * span + 2 * column;
  return in_shared<T>(address ^ (address >> 7 & (span / 16 - 1)) * 16);
}

template <class T, bool Add>
void wgmma_rows_by_rows(float (&c)[8][4], uint64_t a, uint64_t b) {
  if (!Add) memset(c, 0, sizeof c);
  const LeftRows left([=](int row, int k) { return described<T>(a, threadIdx.x / 32 % 4 * 16 + row, k); });
  for (int n = 0; n < 8; ++n)
    left.multiply(c[n], [=](int k, int column) { return described<T>(b, 8 * n + column, k); });
}

template <class T, int Blocks>
void wgmma_add(float (&c)[Blocks][4], const uint32_t (&a)[4], uint64_t b) {
  const LeftRows left = left_from_registers<T>(a);
  for (int n = 0; n < Blocks; ++n)
    left.multiply(c[n], [=](int k, int column) { return described<T>(b, k, 8 * n + column); });
}

template <int Blocks>
void pin(float (&/*c*/)[Blocks][4]) {}
inline void begin_wgmma() {}
inline void finish_wgmma() { __syncwarp(); }
inline void publish_to_wgmma() {}
