// A warp owns 16 rows of each 64-row band of a tile. A patch is 16 columns of them: four pairs of values for each
// lane. A chunk is as many patches as one TMA box holds, and lies swizzled in shared memory.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/ptx_half2.cuh"
#include "kernels/cuda/ptx_tma.cuh"

namespace hopper {

using e4m3 = __nv_fp8_e4m3;

constexpr int kWarpRows = 16, kPatchColumns = 16;

// Pair p lies in row lane / 4 + 8 (p % 2), and in columns 8 (p / 2) + 2 (lane % 4) + {0, 1}. Accumulators, ldmatrix and
// stmatrix all use this order.
template <class T>
struct Patch {
  std::conditional_t<sizeof(T) == 4, float2, uint32_t> pairs[4];
};

// Patches are counted on through chunks that follow each other.
template <class T>
struct Chunk {
  static constexpr int kRowBytes = sizeof(T) == 1 ? 64 : 128, kBytes = kWarpRows * kRowBytes;
  static constexpr int kColumns = kRowBytes / sizeof(T), kPatches = kColumns / kPatchColumns;

  static DEVICE void load(Patch<T> &values, const uint8_t *chunks, int patch, int lane) {
    if constexpr (sizeof(T) == 2) {
      load_matrices(values.pairs, matrix_row(chunks, patch, lane));
    } else {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) values.pairs[pair] = in_shared<float2>(pair_at(chunks, patch, pair, lane));
    }
  }

  // A chunk of e4m3 takes patches of fp16.
  template <class From>
  static DEVICE void store(const uint8_t *chunks, int patch, int lane, const Patch<From> &values) {
    if constexpr (sizeof(T) == 2) {
      store_matrices(matrix_row(chunks, patch, lane), values.pairs);
    } else {
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        if constexpr (sizeof(T) == 1)
          store_for_tma(pair_at(chunks, patch, pair, lane), half2_to_e4m3(values.pairs[pair]));
        else
          store_for_tma(pair_at(chunks, patch, pair, lane), values.pairs[pair]);
      }
    }
  }

  // Puts a NaN in one of this lane's two rows.
  static DEVICE void poison(const uint8_t *chunks, int row, int lane) {
    store_for_tma(pair_at(chunks, 0, row, lane), uint8_t{0xff});
  }

 private:
  // Where a byte of the first chunk lies. The swizzle moves units of 16 bytes, and repeats every 8 rows.
  static DEVICE uint32_t swizzled(const uint8_t *chunks, unsigned row, unsigned byte) {
    return shared_address(chunks) + row * kRowBytes + (byte ^ row % 8 * kRowBytes / 128 * 16);
  }

  // Chunks are aligned, so one address for each lane serves them all. More would spill.
  static DEVICE uint32_t moved(uint32_t address, int patch, int bytes = 0) {
    const int along = patch % kPatches * kPatchColumns * sizeof(T) + bytes;
    return (address ^ along / 16 * 16) + along % 16 + patch / kPatches * kBytes;
  }

  // The row that this lane names to ldmatrix or stmatrix.
  static DEVICE uint32_t matrix_row(const uint8_t *chunks, int patch, unsigned lane) {
    return moved(swizzled(chunks, lane % 16, lane / 16 * 16), patch);
  }

  static DEVICE uint32_t pair_at(const uint8_t *chunks, int patch, int pair, unsigned lane) {
    const uint32_t first = swizzled(chunks, lane / 4, lane % 4 * 2 * sizeof(T));
    return moved(first, patch, pair / 2 * 8 * sizeof(T)) + pair % 2 * 8 * kRowBytes;
  }
};

}  // namespace hopper
