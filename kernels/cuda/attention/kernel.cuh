// A persistent block takes items in turn, for head blockIdx.x. Each warp owns one tile of queries
// and loads one tile of keys and of values per stage. The next stage, of this item or the next,
// loads during the arithmetic on this one, if there are two buffers.
//
// The Plain form has no bias, no limit to its reach and a key head for each query head, and pays nothing for them.
// Only the Masked form takes a mask or interleaved heads.
#pragma once

#include "kernels/cuda/attention/arguments.cuh"
#include "kernels/cuda/attention/e4m3_output.cuh"
#include "kernels/cuda/attention/job_queue.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/warp_products.cuh"
#include "kernels/cuda/attention/warpgroup_products.cuh"

constexpr int kThreads = 32 * BD_ATTENTION_SLOTS;
constexpr int kStageRows = BD_ATTENTION_STAGE_ROWS;

template <class T, int HeadDim, bool Plain, bool Masked, int Buffers>
struct AttentionWarp {
  using Layout = Tile<T, HeadDim>;
  using Softmax = RunningSoftmax<T, HeadDim>;

  static constexpr bool kWide = HeadDim > 64;  // Its rows are wider than wgmma's swizzle.

  // A buffer in shared memory has a stage of queries, of keys and of values.
  enum Part { kQuery, kKey, kValue };
  static constexpr int kPartBytes = BD_ATTENTION_SLOTS * Layout::kBytes, kSharedBytes = Buffers * 3 * kPartBytes;

  const AttentionArguments &args;
  const uint32_t shared;
  const int slot, key_head;

  DEVICE void run() const {
    JobQueue queue(args.items, args.item_count, slot);
    if constexpr (Buffers == 1)
      while (!queue.empty()) run_with_one_buffer(queue.pop());
    else
      run_with_two_buffers(queue);
  }

  DEVICE void run_with_one_buffer(const Job &job) const {
    const uint32_t queries = tile(0, kQuery, slot);
    Softmax softmax;
    int first_key = start_key(job);
    __syncwarp();  // The previous output has left through this tile.
    load(job, kQuery, job.first_query, 0);
    do {
      __syncthreads();  // Every warp is done with the previous stage.
      load_stage(job, first_key, 0);
      wait_for_stage();
      attend(job, softmax, first_key, queries, tile(0, kKey, job.first_slot));
      first_key += kStageRows;
    } while (first_key < end_key(job));
    if (job.first_query < job.length) store(job, softmax, queries);
  }

  DEVICE void run_with_two_buffers(JobQueue &queue) const {
    if (queue.empty()) return;
    Job next = queue.pop();
    load(next, kQuery, next.first_query, 0);
    load_stage(next, Plain ? 0 : start_key(next), 0);
    for (int query_buffer = 0, buffer = 0, more = true; more; query_buffer ^= 1) {
      const Job job = next;
      const uint32_t queries = tile(query_buffer, kQuery, slot);
      Softmax softmax;
      int first_key = Plain ? 0 : start_key(job);
      do {  // equally often in every warp: only an item with a single sequence has several stages
        wait_for_stage();
        if (first_key + kStageRows < end_key(job)) {
          load_stage(job, first_key + kStageRows, buffer ^ 1);
        } else if ((more = !queue.empty())) {
          next = queue.pop();
          load(next, kQuery, next.first_query, query_buffer ^ 1);
          load_stage(next, Plain ? 0 : start_key(next), buffer ^ 1);
        }
        attend(job, softmax, first_key, queries, tile(buffer, kKey, job.first_slot));
        buffer ^= 1;
        first_key += kStageRows;
      } while (first_key < end_key(job));
      if (job.first_query < job.length) store(job, softmax, queries);
    }
  }

  // The keys that an item's queries reach. For a sequence of a single stage, these are all its keys.
  // Callers spell out the plain form's start: nvcc spills unless it sees that 0 before it inlines.
  DEVICE int start_key(const Job &job) const { return args.start_of_reach(job.first_query & -kStageRows); }
  DEVICE int end_key(const Job &job) const {
    return Plain ? job.length : args.end_of_reach(job.first_query & -kStageRows, kStageRows, job.length);
  }

  DEVICE uint32_t tile(int buffer, Part part, int at_slot) const {
    return shared + (3 * buffer + part) * kPartBytes + at_slot * Layout::kBytes;
  }

  // The wide form also takes smaller heads. A lane whose columns lie past the head has no rows to move.
  DEVICE int head_size() const { return kWide ? args.head_size : HeadDim; }
  DEVICE int rows_for_lane(int rows) const { return kWide && Layout::lane_column() >= args.head_size ? 0 : rows; }

  DEVICE void load(const Job &job, Part part, int first_row, int buffer) const {
    const int width = args.heads * head_size(), stride = Plain ? 3 * width : args.stride;
    const unsigned head = Plain || part == kQuery ? blockIdx.x : key_head;
    const int part_start = Plain || part != kValue ? part * width : width + args.key_width;
    const T *token = static_cast<const T *>(args.qkv) + int64_t(job.first_token + first_row) * stride;
    const T *first =
        Masked && args.interleaved ? token + (3 * head + part) * HeadDim : token + head * head_size() + part_start;
    Layout::load_async(tile(buffer, part, slot), first, stride, rows_for_lane(job.length - first_row));
  }

  DEVICE void load_stage(const Job &job, int first_key, int buffer) const {
    const int first_row = first_key + (slot - job.first_slot) * kTileRows;
    if (first_row >= job.length) return;
    load(job, kKey, first_row, buffer);
    load(job, kValue, first_row, buffer);
  }

  // Afterwards one buffer is full, and every warp is done with any other.
  static DEVICE void wait_for_stage() {
    wait_for_copies();
    publish_to_wgmma();
    __syncthreads();
  }

  // The length alone picks the instructions, so a sequence's bits do not depend on its batch.
  DEVICE void attend(const Job &job, Softmax &softmax, int first_key, uint32_t queries, uint32_t keys) const {
    if constexpr (!kWide) {
      if (kHasWgmma && job.length > BD_ATTENTION_SHORT_ROWS) {
        const int in_group = slot & 3;
        if (job.first_query - in_group * kTileRows < job.length)
          attend_stage<WarpgroupProducts<T, HeadDim>>(job, softmax, first_key, queries - in_group * Layout::kBytes,
                                                      keys);
        return;
      }
    }
    if (job.first_query < job.length) attend_stage<WarpProducts<T, HeadDim>>(job, softmax, first_key, queries, keys);
  }

  template <class Products>
  DEVICE void attend_stage(const Job &job, Softmax &softmax, int key, uint32_t queries, uint32_t keys) const {
    int end = job.length;
    if constexpr (!Plain) {  // Skips the tiles that none of the queries that multiply together can reach.
      const int first_query = job.first_query & -Products::kQueries;
      const int skipped = max(0, args.start_of_reach(first_query) - key) / kTileRows;
      end = min(key + kStageRows, args.end_of_reach(first_query, Products::kQueries, job.length));
      key += skipped * kTileRows;
      keys += skipped * Layout::kBytes;
    }
    if (end >= key + kStageRows) {
#pragma unroll
      for (int tile = 0; tile < BD_ATTENTION_SLOTS; tile += 4)
        attend_tiles<Products, 4, false>(job, softmax, key + tile * kTileRows, queries, keys + tile * Layout::kBytes);
      Products::finish(softmax.out);
      return;
    }
#pragma unroll 1
    for (; end - key > 3 * kTileRows; key += 4 * kTileRows, keys += 4 * Layout::kBytes)
      attend_tiles<Products, 4>(job, softmax, key, queries, keys);
    if (end - key > 2 * kTileRows)
      attend_tiles<Products, 3>(job, softmax, key, queries, keys);
    else if (end - key > kTileRows)
      attend_tiles<Products, 2>(job, softmax, key, queries, keys);
    else if (end - key > 0)
      attend_tiles<Products, 1>(job, softmax, key, queries, keys);
  }

  // Steps of a full stage need no mask, and leave their second product running into the next step.
  template <class Products, int KeyTiles, bool Ragged = true>
  DEVICE void attend_tiles(const Job &job, Softmax &softmax, int first_key, uint32_t queries, uint32_t keys) const {
    float scores[2 * KeyTiles][4];
    Products::template score<KeyTiles>(scores, queries, keys);
    if constexpr (!Plain) apply_distances(scores, args, first_key - job.first_query);
    if constexpr (Masked) apply_mask(scores, args, job, first_key);
    if (Ragged && job.length - first_key < KeyTiles * kTileRows) mask_tail(scores, job.length - first_key);
    uint32_t weights[KeyTiles][4];
    const bool may_be_first =
        Plain ? first_key == 0 : first_key <= args.start_of_reach(job.first_query + kTileRows - 1);
    softmax.weigh(weights, scores, Masked ? 1 : args.score_scale * float(M_LOG2E), may_be_first);
    Products::mix(softmax.out, weights, keys + kPartBytes);
    if (Ragged) Products::finish(softmax.out);
  }

  DEVICE void store(const Job &job, const Softmax &softmax, uint32_t spare_tile) const {
    const int width = args.heads * head_size();
    const int64_t first = int64_t(job.first_token + job.first_query) * width + blockIdx.x * head_size();
    const int rows = rows_for_lane(job.length - job.first_query);
    float row_scale[2] = {softmax.normalizer(0), softmax.normalizer(1)};
    if constexpr (Masked)
      for (float &scale : row_scale) scale = scale == INFINITY ? 0 : scale;  // The query saw no key.
    if (!Masked && writes_e4m3<T>(args))
      store_in_e4m3<Layout>(static_cast<uint8_t *>(args.out) + first, width, rows, softmax.out, row_scale, spare_tile);
    else
      Layout::store(static_cast<T *>(args.out) + first, width, rows, softmax.out, row_scale, spare_tile);
  }
};
