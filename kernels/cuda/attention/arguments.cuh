// What both attention kernels are given.
#pragma once

#include "kernels/cuda/context.h"
#include "kernels/cuda/ptx.cuh"

struct AttentionArguments {
  const void *qkv;  // [tokens, heads + 2 * heads / group, head_size]
  void *out;        // [tokens, heads, head_size]
  const bd_attention_item *items;
  int item_count, heads, head_size;
  float score_scale;

  int group, key_width, stride;  // A token has `stride` values in qkv, and `key_width` of them are keys.
  int farthest;                  // No key is further from its query.
  int reach_back, reach_ahead;   // at most `farthest`
  const float *bias;             // NULL or [heads, 2 * farthest + 1]

  bool interleaved, writes_e4m3;
  const float *mask;        // NULL, or for sequences of one length
  int64_t mask_strides[3];  // by sequence, head and query

  bool plain() const { return group == 1 && reach_back == farthest && reach_ahead == farthest && !bias; }

  DEVICE const float *mask_of(const bd_attention_tile &tile, int head) const {
    return mask + tile.first_token / (farthest + 1) * mask_strides[0] + head * mask_strides[1];
  }

  // A distance is the key's position minus the query's.
  DEVICE bool reaches(int distance) const { return distance >= -reach_back && distance <= reach_ahead; }
  DEVICE const float *bias_by_distance(int head) const { return bias + head * (2 * farthest + 1) + farthest; }

  // The keys that a run of queries reaches.
  DEVICE int end_of_reach(int first_query, int count, int length) const {
    return min(length, first_query + count + reach_ahead);
  }
  DEVICE int start_of_reach(int first_query) const { return max(0, first_query - reach_back); }
};

inline AttentionArguments attention_arguments(const bd_cuda *cuda, const bd_call *call) {
  const bd_attributes &attributes = call->attributes;
  AttentionArguments args = {};
  args.qkv = call->in[BD_X].data;
  args.out = call->out[0].data;
  const bool packed = bd_present(&call->in[BD_OFFSETS]);
  args.items = packed ? cuda->work[call->lane].items : static_cast<bd_attention_item *>(call->workspace);
  args.item_count =
      packed ? cuda->work[call->lane].count : bd_attention_even_items(bd_row_count(call->out), attributes.longest);
  args.heads = bd_row_width(call->out) / attributes.head_size;
  args.head_size = attributes.head_size;
  args.score_scale = attributes.score_scale;
  args.group = attributes.group;
  args.key_width = bd_row_width(call->out) / attributes.group;
  args.stride = bd_row_width(&call->in[BD_X]);
  args.farthest = attributes.longest - 1;
  args.reach_back = bd_min(attributes.reach_back, args.farthest);
  args.reach_ahead = bd_min(attributes.reach_ahead, args.farthest);
  if (bd_present(&call->in[BD_BIAS])) args.bias = static_cast<float *>(call->in[BD_BIAS].data);
  args.interleaved = attributes.interleaved;
  args.writes_e4m3 = call->out[0].dtype == BD_E4M3;
  const bd_tensor &mask = call->in[BD_SCORE_MASK];
  if (!bd_present(&mask)) return args;
  args.mask = static_cast<float *>(mask.data);
  for (int64_t d = 2, stride = mask.shape[3]; d >= 0; stride *= mask.shape[d--])
    args.mask_strides[d] = mask.shape[d] == 1 ? 0 : stride;
  return args;
}
