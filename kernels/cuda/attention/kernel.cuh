// A persistent block takes items in turn, for head blockIdx.x. Each warp owns one tile of queries
// and loads one tile of keys and of values per stage. The next stage, of this item or the next,
// loads during the arithmetic on this one.
#pragma once

#include "kernels/cuda/attention/arguments.cuh"
#include "kernels/cuda/attention/job_queue.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/warp_products.cuh"
#include "kernels/cuda/attention/warpgroup_products.cuh"

constexpr int kThreads = 32 * BD_ATTENTION_SLOTS;
constexpr int kStageRows = BD_ATTENTION_STAGE_ROWS;

template <class T, int HeadDim>
struct AttentionWarp {
  using Layout = Tile<T, HeadDim>;
  using Softmax = RunningSoftmax<T, HeadDim>;

  // Shared memory holds two buffers, each with a stage of queries, of keys and of values.
  enum Part { kQuery, kKey, kValue };
  static constexpr int kPartBytes = BD_ATTENTION_SLOTS * Layout::kBytes, kSharedBytes = 2 * 3 * kPartBytes;

  const AttentionArguments &args;
  const uint32_t shared;
  const int slot;

  DEVICE void run() const {
    JobQueue queue(args.items, args.item_count, slot);
    if (queue.empty()) return;
    Job next = queue.pop();
    load(next, kQuery, next.first_query, 0);
    load_stage(next, 0, 0);
    for (int query_buffer = 0, buffer = 0, more = true; more; query_buffer ^= 1) {
      const Job job = next;
      const uint32_t queries = tile(query_buffer, kQuery, slot);
      Softmax softmax;
      int first_key = 0;
      do {  // equally often in every warp: only an item with a single sequence has several stages
        wait_for_stage();
        if (first_key + kStageRows < job.length) {
          load_stage(job, first_key + kStageRows, buffer ^ 1);
        } else if ((more = !queue.empty())) {
          next = queue.pop();
          load(next, kQuery, next.first_query, query_buffer ^ 1);
          load_stage(next, 0, buffer ^ 1);
        }
        attend(job, softmax, first_key, queries, tile(buffer, kKey, job.first_slot));
        buffer ^= 1;
        first_key += kStageRows;
      } while (first_key < job.length);
      if (job.first_query < job.length) store(job, softmax, queries);
    }
  }

  DEVICE uint32_t tile(int buffer, Part part, int at_slot) const {
    return shared + (3 * buffer + part) * kPartBytes + at_slot * Layout::kBytes;
  }

  DEVICE void load(const Job &job, Part part, int first_row, int buffer) const {
    const int width = args.heads * HeadDim;
    const T *token = static_cast<const T *>(args.qkv) + int64_t(job.first_token + first_row) * (3 * width);
    Layout::load_async(tile(buffer, part, slot), token + blockIdx.x * HeadDim + part * width, 3 * width,
                       job.length - first_row);
  }

  DEVICE void load_stage(const Job &job, int first_key, int buffer) const {
    const int first_row = first_key + (slot - job.first_slot) * kTileRows;
    if (first_row >= job.length) return;
    load(job, kKey, first_row, buffer);
    load(job, kValue, first_row, buffer);
  }

  // Afterwards one buffer is full, and every warp is done with the other.
  static DEVICE void wait_for_stage() {
    wait_for_copies();
    publish_to_wgmma();
    __syncthreads();
  }

  // The length alone picks the instructions, so a sequence's bits do not depend on its batch.
  DEVICE void attend(const Job &job, Softmax &softmax, int first_key, uint32_t queries, uint32_t keys) const {
    if (kHasWgmma && job.length > BD_ATTENTION_SHORT_ROWS) {
      const int in_group = slot & 3;
      if (job.first_query - in_group * kTileRows < job.length)
        attend_stage<WarpgroupProducts<T, HeadDim>>(job, softmax, first_key, queries - in_group * Layout::kBytes, keys);
      return;
    }
    if (job.first_query < job.length) attend_stage<WarpProducts<T, HeadDim>>(job, softmax, first_key, queries, keys);
  }

  template <class Products>
  DEVICE void attend_stage(const Job &job, Softmax &softmax, int key, uint32_t queries, uint32_t keys) const {
    if (job.length >= key + kStageRows) {
#pragma unroll
      for (int tile = 0; tile < BD_ATTENTION_SLOTS; tile += 4)
        attend_tiles<Products, 4, false>(job, softmax, key + tile * kTileRows, queries, keys + tile * Layout::kBytes);
      Products::finish(softmax.out);
      return;
    }
#pragma unroll 1
    for (; job.length - key > 3 * kTileRows; key += 4 * kTileRows, keys += 4 * Layout::kBytes)
      attend_tiles<Products, 4>(job, softmax, key, queries, keys);
    if (job.length - key > 2 * kTileRows)
      attend_tiles<Products, 3>(job, softmax, key, queries, keys);
    else if (job.length - key > kTileRows)
      attend_tiles<Products, 2>(job, softmax, key, queries, keys);
    else if (job.length - key > 0)
      attend_tiles<Products, 1>(job, softmax, key, queries, keys);
  }

  // Steps of a full stage need no mask, and leave their second product running into the next step.
  template <class Products, int KeyTiles, bool Ragged = true>
  DEVICE void attend_tiles(const Job &job, Softmax &softmax, int first_key, uint32_t queries, uint32_t keys) const {
    float scores[2 * KeyTiles][4];
    Products::template score<KeyTiles>(scores, queries, keys);
    if (Ragged && job.length - first_key < KeyTiles * kTileRows) mask_tail(scores, job.length - first_key);
    uint32_t weights[KeyTiles][4];
    softmax.weigh(weights, scores, args.score_scale * float(M_LOG2E), first_key == 0);
    Products::mix(softmax.out, weights, keys + kPartBytes);
    if (Ragged) Products::finish(softmax.out);
  }

  DEVICE void store(const Job &job, const Softmax &softmax, uint32_t spare_tile) const {
    const int width = args.heads * HeadDim;
    T *token = static_cast<T *>(args.out) + int64_t(job.first_token + job.first_query) * width;
    const float row_scale[2] = {softmax.normalizer(0), softmax.normalizer(1)};
    Layout::store(token + blockIdx.x * HeadDim, width, job.length - job.first_query, softmax.out, row_scale,
                  spare_tile);
  }
};
