// The two matrix products of attention with mma.sync: each warp works alone on its 16 queries.
#pragma once

#include "kernels/cuda/attention/tile.cuh"

template <class T, int HeadDim>
struct WarpProducts {
  using Layout = Tile<T, HeadDim>;
  static constexpr int kQueries = kTileRows;

  // scores = queries * keys^T, over KeyTiles consecutive tiles
  template <int KeyTiles>
  static DEVICE void score(float (&scores)[2 * KeyTiles][4], uint32_t queries, uint32_t keys) {
    const uint32_t query_row = queries + Layout::offset(lane_id() % 16, lane_id() / 16);
    const uint32_t key_row = keys + Layout::offset(lane_id() % 8 + lane_id() / 16 * 8, lane_id() / 8 % 2);
#pragma unroll
    for (auto &block : scores) block[0] = block[1] = block[2] = block[3] = 0;
#pragma unroll
    for (int step = 0; step < HeadDim / 16; ++step) {
      uint32_t q[4], k[4];
      load_matrices(q, Layout::at_step(query_row, step));
#pragma unroll
      for (int tile = 0; tile < KeyTiles; ++tile) {
        load_matrices(k, Layout::at_step(key_row, step) + tile * Layout::kBytes);
        mma<T>(scores[2 * tile], q, k[0], k[1]);
        mma<T>(scores[2 * tile + 1], q, k[2], k[3]);
      }
    }
  }

  // out += weights * values
  template <int KeyTiles>
  static DEVICE void mix(float (&out)[HeadDim / 8][4], const uint32_t (&weights)[KeyTiles][4], uint32_t values) {
    const uint32_t value_row = values + Layout::offset(lane_id() % 16, lane_id() / 16);
#pragma unroll
    for (int tile = 0; tile < KeyTiles; ++tile) {
#pragma unroll
      for (int step = 0; step < HeadDim / 16; ++step) {
        uint32_t v[4];
        load_matrices_transposed(v, Layout::at_step(value_row, step) + tile * Layout::kBytes);
        mma<T>(out[2 * step], weights[tile], v[0], v[1]);
        mma<T>(out[2 * step + 1], weights[tile], v[2], v[3]);
      }
    }
  }

  static DEVICE void finish(float (&)[HeadDim / 8][4]) {}
};
