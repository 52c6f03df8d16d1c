// The feeding warpgroup: one thread streams the operands, and one warp for each consumer group prepares the constants
// of that group's next epilogue.
#pragma once

#include "kernels/cuda/hopper/layout.cuh"

namespace hopper {

// A tile of w comes in parts: one from each block of a pair, or a gate's left and right.
template <class V>
DEVICE void load_weights(typename V::Stage &stage, const Arguments &args, int byte, int column, Mbarrier &full) {
  constexpr int kPartRows = V::kColumns / 2;
  const int part_stride = V::kGate ? args.product.n : kPartRows;
  if constexpr (V::kCluster == 2) {
    const int part = Schedule<V>::rank();
    tma_multicast(stage.w[part * kPartRows], args.w, byte, column + part * part_stride, full, 0b11);
  } else {
    tma_load(stage.w, args.w, byte, column, full);
    if (V::kGate) tma_load(stage.w[kPartRows], args.w, byte, column + part_stride, full);
  }
}

template <class V>
DEVICE void stream_operands(typename V::Shared &shared, const Arguments &args) {
  const Schedule<V> schedule{args.product};
  uint32_t step = 0;
  const auto wait_until_empty = [&] { shared.stage_empty[step % V::kStages].wait(step / V::kStages - 1); };

  for (int turn = 0; schedule.has(turn); ++turn) {
    const Position tile = schedule.tile(turn);
#pragma unroll 1
    for (int depth = 0; depth < schedule.depth_steps(); ++depth, ++step) {
      auto &stage = shared.stage[step % V::kStages];
      Mbarrier &full = shared.stage_full[step % V::kStages];
      const int byte = depth * kStageRowBytes;
      wait_until_empty();
      full.arrive_expecting(sizeof stage);  // A box outside the matrix still counts all its bytes.
      tma_load(stage.x, args.x, byte, tile.row, full);
      load_weights<V>(stage, args, byte, tile.column, full);
    }
  }
  // The block must outlive the arrivals that its neighbour still sends to it.
  if constexpr (V::kCluster > 1)
    for (int i = 0; i < V::kStages; ++i, ++step) wait_until_empty();
}

// Adds up the partial moments of rows first, first + 32, ... in a fixed order.
template <int Count>
DEVICE void gather_moments(float2 (&total)[Count], const Product &product, int first) {
#pragma unroll 1
  for (int part = 0; part < product.norm.parts; ++part) {
    const float2 *partial = product.norm.moments + size_t(part) * product.m + first;
    float2 loaded[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) loaded[i] = first + 32 * i < product.m ? __ldcg(partial + 32 * i) : float2{};
#pragma unroll
    for (int i = 0; i < Count; ++i) total[i].x += loaded[i].x, total[i].y += loaded[i].y;
  }
}

template <int Count>
DEVICE void gather_scales(float2 (&scales)[Count], const Product &product, int first) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    if (first + 32 * i < product.m) scales[i].x = __ldcg(product.x_scales + first + 32 * i);
}

// Turns a row's sum and sum of squares into factor * (rstd, -mean * rstd).
DEVICE float2 row_constants(float2 moments, const DeferredNorm &norm, float factor) {
  if (norm.parts == 0) return {factor, 0};
  const float per_element = fast_reciprocal(norm.width), mean = moments.x * per_element;
  const float rstd = rsqrtf(fmaxf(moments.y * per_element - mean * mean, 0) + norm.epsilon);
  return {factor * rstd, factor * rstd * -mean};
}

// Columns c, c + 1, c + 8 and c + 9. Zeros past the edge keep the moments right.
DEVICE float4 column_constants(const float *vector, int c, int n, float absent, float factor = 1) {
  if (c >= n) return {};
  if (!vector) return {absent, absent, absent, absent};
  const auto *pairs = reinterpret_cast<const float2 *>(vector + c);
  const float2 low = __ldg(pairs), high = __ldg(pairs + 4);
  return {factor * low.x, factor * low.y, factor * high.x, factor * high.y};
}

template <class V>
DEVICE void prepare_constants(typename V::Shared &shared, const Product &product, int group, int lane) {
  constexpr int kLaneRows = V::kRows / 32;
  constexpr float kFactor = V::kGelu ? 0.5F : 1;  // for activation_of_twice
  // With a residual, a row's constants are that one's, so x's scale joins those of the columns.
  const float row_factor = V::kScaled && !V::kResidual ? kFactor * product.x_scale : kFactor;
  const bool rows_have_scales = V::kScaled && !V::kResidual && product.x_scales;
  const Schedule<V> schedule{product};
  auto &constants = shared.constants[group];

  for (int turn = group; schedule.has(turn); turn += kGroups) {
    const Position tile = schedule.tile(turn);
    float2 rows[kLaneRows] = {};
    if (rows_have_scales)
      gather_scales(rows, product, tile.row + lane);
    else
      gather_moments(rows, product, tile.row + lane);

    shared.constants_empty[group].wait(turn / kGroups - 1);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      constants.row[lane + 32 * i] =
          rows_have_scales ? float2{kFactor * rows[i].x, 0} : row_constants(rows[i], product.norm, row_factor);
#pragma unroll 1
    for (int entry = lane; entry < V::kColumns / 4; entry += 32) {
      const int column = tile.column + entry / 4 * kPatchColumns + entry % 4 * 2;
      constants.bias[entry] = column_constants(product.bias, column, product.n, 0, kFactor);
      if (V::kHasMoments) constants.gamma[entry] = column_constants(product.gamma, column, product.n, 1);
      if (V::kScaled)
        constants.scale[entry] =
            column_constants(product.w_scales, column, product.n, 1, V::kResidual ? product.x_scale : 1);
    }
    shared.constants_full[group].arrive();
  }
}

}  // namespace hopper
