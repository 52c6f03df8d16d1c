// What both attention kernels are given.
#pragma once

#include "kernels/cuda/context.h"

struct AttentionArguments {
  const void *qkv;  // [tokens, 3, heads, head_size]
  void *out;        // [tokens, heads, head_size]
  const bd_attention_item *items;
  int item_count, heads, head_size;
  float score_scale;
};

inline AttentionArguments attention_arguments(const bd_cuda *cuda, const bd_call *call) {
  const int head_size = call->attributes.head_size, heads = bd_cuda_width(call->out) / head_size;
  return {call->in[BD_X].data, call->out[0].data,           cuda->work.on_device, cuda->work.count, heads,
          head_size,           call->attributes.score_scale};
}
