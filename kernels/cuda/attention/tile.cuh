// A tile is 16 rows of one head in shared memory, swizzled in 16-byte chunks. One warp moves it.
#pragma once

#include "kernels/cuda/attention/work_list.h"
#include "kernels/cuda/ptx.cuh"

constexpr int kTileRows = BD_ATTENTION_TILE_ROWS;

template <class T, int HeadDim>
struct Tile {
  static constexpr int kRowBytes = HeadDim * sizeof(T);
  static constexpr int kRowChunks = kRowBytes / 16;
  static constexpr int kPassRows = 32 / kRowChunks;  // that a warp moves at once
  static constexpr int kBytes = kTileRows * kRowBytes;

  // Free of bank conflicts for ldmatrix, and the same as wgmma's 128-byte or 64-byte swizzle.
  static DEVICE uint32_t offset(int row, int chunk) {
    constexpr int kSpan = kRowBytes < 128 ? kRowBytes : 128;
    return row * kRowBytes + (chunk ^ ((row * kSpan >> 7) & (kSpan / 16 - 1))) * 16;
  }

  // The first of the 8 columns that this lane loads and stores.
  static DEVICE int lane_column() { return lane_id() % kRowChunks * 8; }

  // Moves an address from columns 0-15 to columns 16 * step and up.
  static DEVICE uint32_t at_step(uint32_t address, int step) { return address ^ offset(0, 2 * step); }

  // Moves an address in row r down by `rows`, a multiple of a power of two above r. Rows are added,
  // not XORed: a tile is only aligned to 1024 bytes.
  static DEVICE uint32_t below(uint32_t address, int rows) {
    return (address ^ offset(rows, 0) % kRowBytes) + rows * kRowBytes;
  }

  // Rows from `rows` on become zeros: a masked weight of 0 times a stray NaN would still be NaN.
  static DEVICE void load_async(uint32_t tile, const T *from, int row_stride, int rows) {
    const int row = lane_id() / kRowChunks, chunk = lane_id() % kRowChunks;
    const uint32_t to = tile + offset(row, chunk);
    from += uint32_t(row * row_stride + chunk * 8);
#pragma unroll
    for (int pass = 0; pass < kTileRows; pass += kPassRows)
      copy_or_zero_async(below(to, pass), from + pass * row_stride, pass >= rows - row);
  }

  // Scales and rounds accumulators, and turns them through `tile` into 16-byte stores.
  static DEVICE void store(T *to, int row_stride, int rows, const float (&c)[HeadDim / 8][4], const float (&scale)[2],
                           uint32_t tile) {
    __syncwarp();  // every lane is done reading the tile
    const uint32_t first_pair = tile + offset(lane_id() / 4, 0) + lane_id() % 4 * 2 * sizeof(T);
#pragma unroll
    for (int n = 0; n < HeadDim / 8; ++n) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const uint32_t at = (first_pair ^ (8 * n * sizeof(T))) + 8 * r * kRowBytes;
        in_shared<uint32_t>(at) = pack<T>(c[n][2 * r] * scale[r], c[n][2 * r + 1] * scale[r]);
      }
    }
    __syncwarp();
    const int row = lane_id() / kRowChunks, chunk = lane_id() % kRowChunks;
    const uint32_t from = tile + offset(row, chunk);
    to += uint32_t(row * row_stride + chunk * 8);
#pragma unroll
    for (int pass = 0; pass < kTileRows; pass += kPassRows) {
      const uint4 bytes = in_shared<uint4>(below(from, pass));
      if (pass < rows - row) *reinterpret_cast<uint4 *>(to + pass * row_stride) = bytes;
    }
  }
};
