// y [m, n] = epilogue(x [m, k] w [n, k]^T), as one persistent kernel. Two consumer warpgroups take turns on the tensor
// cores, so that the epilogue of one runs behind the main loop of the other.
// Matrices are dense, row-major and aligned to 16 bytes. n and k are multiples of 16, and m is free.
#pragma once

#include "kernels/cuda/hopper/epilogue.cuh"
#include "kernels/cuda/hopper/producer.cuh"
#include "kernels/cuda/launch.cuh"

namespace hopper {

constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;

// Named barrier 1 + g opens when group g may start its main loop.
DEVICE void wait_for_turn(int group) { named_barrier_sync(1 + group, kGroups * kGroupThreads); }
DEVICE void pass_turn(int group) { named_barrier_arrive(1 + (group ^ 1), kGroups * kGroupThreads); }

// Describes rows of 128 bytes as TMA writes them with its 128-byte swizzle. Adding bytes / 16 to the result moves
// along a row, or down by whole groups of 8 rows.
DEVICE uint64_t operand_descriptor(const void *tile) {
  constexpr uint64_t kSwizzle128 = 1ULL << 62, kEightRowStride = (1024ULL / 16) << 32;
  return kSwizzle128 | kEightRowStride | (shared_address(tile) & 0x3ffff) / 16;
}

// Each warp tells every block that writes into the stage that it has read it.
template <class V>
DEVICE void release_stage(typename V::Shared &shared, uint32_t step, int lane) {
  Mbarrier &empty = shared.stage_empty[step % V::kStages];
  if (lane >= V::kCluster) return;
  if constexpr (V::kCluster == 1)
    empty.arrive();
  else
    empty.arrive_in_block(lane);
}

template <class V>
DEVICE void multiply_stage(typename V::Accumulator &accumulator, typename V::Shared &shared, uint32_t step,
                           bool accumulate) {
  const auto &stage = shared.stage[step % V::kStages];
  const uint64_t x = operand_descriptor(stage.x), w = operand_descriptor(stage.w);
  shared.stage_full[step % V::kStages].wait(step / V::kStages);
  begin_wgmma();
#pragma unroll
  for (int byte = 0; byte < kStageRowBytes; byte += kMmaDepthBytes) {
#pragma unroll
    for (int band = 0; band < V::kBands; ++band)
      wgmma_wide<typename V::Input>(accumulator[band], x + (band * kMmaRows * kStageRowBytes + byte) / 16,
                                    w + byte / 16, accumulate || byte > 0);
  }
  commit_wgmma();
}

template <class V>
DEVICE void consume(typename V::Shared &shared, const Arguments &args, int group, int warp, int lane) {
  const Schedule<V> schedule{args.product};
  WarpEpilogue<V> epilogue(shared, args, group, warp, lane);

  for (int turn = group; schedule.has(turn); turn += kGroups) {
    const Position tile = schedule.tile(turn);
    const uint32_t first = turn * schedule.depth_steps(), end = first + schedule.depth_steps();
    typename V::Accumulator accumulator;
    epilogue.prefetch(tile, turn / kGroups);

    // Taking turns also keeps a group from waiting on a phase more than one lap ahead.
    if (turn > 0) wait_for_turn(group);
    // Only with the first step outside the loop does ptxas see that it overwrites the accumulator, and let the
    // epilogue reuse those registers.
    multiply_stage<V>(accumulator, shared, first, false);
#pragma unroll 1
    for (uint32_t step = first + 1; step < end; ++step) {
      multiply_stage<V>(accumulator, shared, step, true);
      wait_for_wgmma<1>();
      release_stage<V>(shared, step - 1, lane);
    }
    if (schedule.has(turn + 1)) pass_turn(group);
    wait_for_wgmma<0>();
    release_stage<V>(shared, end - 1, lane);
#pragma unroll
    for (auto &band : accumulator) pin(band);

    epilogue.finish(accumulator, tile, turn / kGroups);
  }
  epilogue.drain();  // Shared memory must outlive the last store.
}

template <class V>
DEVICE void init_barriers(typename V::Shared &shared) {
  for (Mbarrier &full : shared.stage_full) full.init(1);
  for (Mbarrier &empty : shared.stage_empty) empty.init(kGroupWarps * V::kCluster);
  for (Mbarrier &full : shared.constants_full) full.init(32);
  for (Mbarrier &empty : shared.constants_empty) empty.init(kGroupThreads);
  if constexpr (V::kResidual)
    for (auto &group : shared.residual_full)
      for (auto &warp : group)
        for (Mbarrier &full : warp) full.init(1);
}

template <class V>
__global__ void __launch_bounds__(kBlockThreads, 1)
    multiply(const Arguments __grid_constant__ args, Previous previous) {
  auto &shared = in_shared<typename V::Shared>(dynamic_shared());
  // The shuffle tells the compiler that the value is the same across the warp.
  const int block_warp = from_lane(threadIdx.x / 32, 0), lane = lane_id();
  const int group = block_warp / kGroupWarps, warp = block_warp % kGroupWarps;

  if (threadIdx.x == 0) init_barriers<V>(shared);
  if (threadIdx.x == 32) {
    prefetch_tensor_map(args.x);
    prefetch_tensor_map(args.w);
    if (V::kResidual) prefetch_tensor_map(args.residual);
    if (V::kWritesOutput) prefetch_tensor_map(args.y);
    if (V::kWritesE4m3) prefetch_tensor_map(args.y_in_e4m3);
  }
  publish_barriers();
  previous.await();

  if (group < kGroups) {
    grow_registers<kConsumerRegisters>();
    consume<V>(shared, args, group, warp, lane);
  } else {
    shrink_registers<kProducerRegisters>();
    if (warp < kGroups)
      prepare_constants<V>(shared, args.product, warp, lane);
    else if (warp == kGroups && elect_one())
      stream_operands<V>(shared, args);
  }
}

}  // namespace hopper
