// Attention's result in e4m3 with a fixed scale, for the fp8 GEMM that follows it on Hopper.
#pragma once

#include <cuda_fp8.h>

#include "base/e4m3.h"
#include "kernels/cuda/attention/arguments.cuh"
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/ptx_sm90.cuh"

static_assert(BD_E4M3_ACTIVATION_SCALE == 1);

// Other builds and types pay nothing for it.
template <class T>
DEVICE bool writes_e4m3(const AttentionArguments &args) {
  return kHasWgmma && kIsHalf<T> && args.writes_e4m3;
}

// A value that e4m3 would clip becomes NaN.
template <class T>
DEVICE void store_value(const AttentionArguments &args, int64_t at, float value) {
  if (writes_e4m3<T>(args))
    static_cast<__nv_fp8_e4m3 *>(args.out)[at] = __nv_fp8_e4m3(fabsf(value) > BD_E4M3_LARGEST ? NAN : value);
  else
    static_cast<T *>(args.out)[at] = T(value);
}

// As Tile::store, with 8 bytes in each chunk. A row that e4m3 would clip gets NaNs.
template <class Layout, int Blocks>
DEVICE void store_in_e4m3(uint8_t *to, int row_stride, int rows, const float (&c)[Blocks][4], const float (&scale)[2],
                          uint32_t tile) {
  __syncwarp();  // every lane is done reading the tile
  const uint32_t first_pair = tile + Layout::offset(lane_id() / 4, 0) + lane_id() % 4 * 2;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    float peak = 0;
#pragma unroll
    for (const auto &block : c) peak = fmaxf(peak, fmaxf(fabsf(block[2 * r]), fabsf(block[2 * r + 1])));
    const float factor = peak * scale[r] > BD_E4M3_LARGEST ? NAN : scale[r];
#pragma unroll
    for (int n = 0; n < Blocks; ++n)
      in_shared<uint16_t>((first_pair ^ 16 * n) + 8 * r * Layout::kRowBytes) =
          __nv_fp8x2_e4m3(float2{c[n][2 * r] * factor, c[n][2 * r + 1] * factor}).__x;
  }
  __syncwarp();
  const int row = lane_id() / Layout::kRowChunks, chunk = lane_id() % Layout::kRowChunks;
  const uint32_t from = tile + Layout::offset(row, chunk);
  to += uint32_t(row * row_stride + chunk * 8);
#pragma unroll
  for (int pass = 0; pass < kTileRows; pass += Layout::kPassRows) {
    const uint2 bytes = in_shared<uint2>(Layout::below(from, pass));
    if (pass < rows - row) *reinterpret_cast<uint2 *>(to + pass * row_stride) = bytes;
  }
}
