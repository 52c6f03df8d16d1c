// Moves a finished tile out, and its residual in. Each warp works alone on its rows, with its own staging memory and
// its own TMA transfers, so the epilogue needs no block-wide barrier.
#pragma once

#include "kernels/cuda/hopper/patch.cuh"

namespace hopper {

template <class V>
class WarpEpilogue {
 public:
  DEVICE WarpEpilogue(typename V::Shared &shared, const Arguments &args, int group, int warp, int lane)
      : shared(shared), args(args), group(group), warp(warp), lane(lane) {}

  // Called before the tile's main loop, so that the first residual chunks arrive behind it.
  // `round` counts the tiles that this group has finished.
  DEVICE void prefetch([[maybe_unused]] Position tile, [[maybe_unused]] int round) {
    if constexpr (V::kResidual) {
#pragma unroll
      for (int chunk = 0; chunk < V::kResidualSlots; ++chunk) request_residual(tile, round, chunk);
    }
  }

  DEVICE void finish(const typename V::Accumulator &accumulator, Position tile, int round) {
    const auto &constants = shared.constants[group];
    shared.constants_full[group].wait(round);
#pragma unroll
    for (int band = 0; band < V::kBands; ++band) {
      const float2 *first_row = constants.row + band_row(band) + lane / 4;
      const float2 rows[2] = {first_row[0], first_row[8]};
      [[maybe_unused]] float2 moments[2] = {};
#pragma unroll
      for (int batch = 0; batch < V::kBandChunks; batch += V::kBatchChunks) {
        const int chunk = band * V::kBandChunks + batch;
        Patches patches;
        if constexpr (V::kResidual) read_residual(patches, round, chunk);
#pragma unroll
        for (int i = 0; i < kBatchPatches; ++i) {
          const int patch = batch * OutChunk::kPatches + i;
          const PatchSums<V> sums = {accumulator[band] + 2 * patch, constants, 4 * patch + lane % 4};
          if constexpr (V::kHasMoments)
            patches[i] = add_normed_residual(sums, rows, patches[i], moments);
          else if constexpr (V::kResidual)
            patches[i] = add_residual(sums, patches[i]);
          else if constexpr (V::kGate)
            patches[i] = gate(sums, args.product.gate);
          else
            patches[i] = scale_and_activate(sums, rows);
        }
        store(patches, origin(tile, chunk));
        if constexpr (V::kResidual) request_residual(tile, round, chunk + V::kResidualSlots);
      }
      if constexpr (V::kHasMoments) store_moments(moments, tile, band);
    }
    shared.constants_empty[group].arrive();
  }

  // Returns when no store reads the staging memory any more.
  DEVICE void drain() {
    if (elect_one()) tma_wait_stores();
    __syncwarp();
  }

 private:
  using OutChunk = typename V::OutChunk;
  static constexpr int kValueBytes = sizeof(typename V::Output), kChunks = V::kBands * V::kBandChunks;
  static constexpr int kBatchPatches = V::kBatchChunks * OutChunk::kPatches;
  using Patches = Patch<typename V::Output>[kBatchPatches];

  typename V::Shared &shared;
  const Arguments &args;
  const int group, warp, lane;

  DEVICE uint8_t *staging() const { return shared.staging[group][warp]; }
  DEVICE int band_row(int band) const { return band * kMmaRows + warp * kWarpRows; }
  DEVICE Position origin(Position tile, int chunk) const {
    return {tile.row + band_row(chunk / V::kBandChunks), tile.column + chunk % V::kBandChunks * OutChunk::kColumns};
  }

  struct ResidualSlot {
    uint8_t *data;
    Mbarrier &full;
    uint32_t phase;
  };
  DEVICE ResidualSlot residual_slot(int round, int chunk) const {
    static_assert(kChunks % V::kResidualSlots == 0);
    const uint32_t slot = chunk % V::kResidualSlots, laps = kChunks / V::kResidualSlots;
    return {staging() + V::kResidualOffset + slot * OutChunk::kBytes, shared.residual_full[group][warp][slot],
            round * laps + chunk / V::kResidualSlots};
  }

  DEVICE void request_residual(Position tile, int round, int chunk) {
    if (chunk >= kChunks || !elect_one()) return;
    const ResidualSlot slot = residual_slot(round, chunk);
    const Position at = origin(tile, chunk);
    slot.full.arrive_expecting(OutChunk::kBytes);
    tma_load(slot.data, args.residual, kValueBytes * at.column, at.row, slot.full);
  }

  DEVICE void read_residual(Patches &patches, int round, int chunk) {
    const ResidualSlot slot = residual_slot(round, chunk);
    slot.full.wait(slot.phase);
#pragma unroll
    for (int i = 0; i < kBatchPatches; ++i) OutChunk::load(patches[i], slot.data, i, lane);
  }

  DEVICE void stage_in_e4m3(Patches &patches) {
    if constexpr (V::kResidual) {
      const uint32_t factor = both_halves(1 / BD_E4M3_SUM_SCALE);
#pragma unroll
      for (int i = 0; i < 4 * kBatchPatches; ++i)
        patches[i / 4].pairs[i % 4] = half2_multiply(patches[i / 4].pairs[i % 4], factor);
    }
#pragma unroll
    for (int i = 0; i < kBatchPatches; ++i) Chunk<e4m3>::store(staging() + V::kE4m3Offset, i, lane, patches[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row)
      if (saturates(patches, row)) Chunk<e4m3>::poison(staging() + V::kE4m3Offset, row, lane);
  }

  DEVICE void store(Patches &patches, Position at) {
    drain();
#pragma unroll
    for (int i = 0; i < kBatchPatches; ++i)
      if (V::kWritesOutput) OutChunk::store(staging(), i, lane, patches[i]);
    if constexpr (V::kWritesE4m3) stage_in_e4m3(patches);
    publish_to_tma();
    __syncwarp();
    if (!elect_one()) return;
#pragma unroll
    for (int chunk = 0; chunk < V::kBatchChunks; ++chunk) {
      const int column = at.column + chunk * OutChunk::kColumns;
      if (V::kWritesOutput) tma_store(args.y, kValueBytes * column, at.row, staging() + chunk * OutChunk::kBytes);
      if (V::kWritesE4m3)
        tma_store(args.y_in_e4m3, column, at.row, staging() + V::kE4m3Offset + chunk * Chunk<e4m3>::kBytes);
    }
    tma_commit_stores();
  }

  // The four lanes that share a row add up in a fixed order, so results repeat bit for bit.
  DEVICE void store_moments(const float2 (&moments)[2], Position tile, int band) const {
    const Product &product = args.product;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float2 total = moments[half];
#pragma unroll
      for (int partner = 1; partner <= 2; partner *= 2) {
        total.x += __shfl_xor_sync(kAllLanes, total.x, partner);
        total.y += __shfl_xor_sync(kAllLanes, total.y, partner);
      }
      const int row = tile.row + band_row(band) + lane / 4 + 8 * half;
      if (lane % 4 == 0 && row < product.m && product.moments)
        product.moments[size_t(tile.column / V::kColumns) * product.m + row] = total;
    }
  }
};

}  // namespace hopper
