// The same two products with wgmma: four warps multiply their 64 queries by shared keys.
// Registers and shared memory are laid out exactly as in warp_products.cuh.
#pragma once

#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/ptx_sm90.cuh"

template <class T, int HeadDim>
struct WarpgroupProducts {
  using Layout = Tile<T, HeadDim>;
  static constexpr int kQueries = 4 * kTileRows;

  // Address and stride count 16 bytes. A row is one swizzle span wide, so the only stride in use
  // is that between groups of 8 rows, for queries, keys and values alike.
  static DEVICE uint64_t describe(uint32_t address, int byte_offset) {
    constexpr uint64_t kGroupStride = 8 * Layout::kRowBytes / 16, kSwizzle = HeadDim == 64 ? 1 : 2;
    return kSwizzle << 62 | kGroupStride << 32 | (address / 16 + byte_offset / 16);
  }

  // `queries` is the first warp's tile. Always reads four key tiles, and drops the extra columns.
  template <int KeyTiles>
  static DEVICE void score(float (&scores)[2 * KeyTiles][4], uint32_t queries, uint32_t keys) {
    float all[8][4];
    begin_wgmma();
    wgmma_rows_by_rows<T, false>(all, describe(queries, 0), describe(keys, 0));
#pragma unroll
    for (int byte = 32; byte < Layout::kRowBytes; byte += 32)
      wgmma_rows_by_rows<T, true>(all, describe(queries, byte), describe(keys, byte));
    finish_wgmma();
    pin(all);
#pragma unroll
    for (int i = 0; i < 8 * KeyTiles; ++i) scores[i / 4][i % 4] = all[i / 4][i % 4];
  }

  // `out` is not ready until the next score() or finish().
  template <int KeyTiles>
  static DEVICE void mix(float (&out)[HeadDim / 8][4], const uint32_t (&weights)[KeyTiles][4], uint32_t values) {
    pin(out);
    begin_wgmma();
#pragma unroll
    for (int tile = 0; tile < KeyTiles; ++tile)
      wgmma_add<T>(out, weights[tile], describe(values, tile * Layout::kBytes));
  }

  static DEVICE void finish(float (&out)[HeadDim / 8][4]) {
    finish_wgmma();
    pin(out);
  }
};
