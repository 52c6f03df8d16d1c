// Attention on the tensor cores, for fp16 and bf16 with heads of 32, 64 or 128. Start reading at kernel.cuh.
// Heads of 72 to 120, in steps of 8, are padded with zeros to 128 in shared memory.
// A sequence's output is the same bit for bit whatever else is in the batch, NaN and infinity included.
#include <algorithm>

#include "kernels/cuda/attention/kernel.cuh"
#include "kernels/cuda/launch.cuh"

namespace {

// Before Hopper, shared memory holds only one block with heads of 64, which may then have all the registers.
template <class T, int HeadDim, bool Plain, bool Masked, int Buffers>
__global__ void __launch_bounds__(kThreads, HeadDim <= (kHasWgmma ? 64 : 32) ? 2 : 1)
    packed_attention(const AttentionArguments __grid_constant__ args, Previous previous) {
  previous.await();
  // The compiler knows that shuffled values are uniform, and does not recompute them at each use.
  const uint32_t base = from_lane(dynamic_shared(), 0);
  const int slot = from_lane(threadIdx.x / 32, 0), key_head = Plain ? 0 : from_lane(blockIdx.x / args.group, 0);
  AttentionWarp<T, HeadDim, Plain, Masked, Buffers>{args, base, slot, key_head}.run();
}

// As many blocks as are resident at once.
template <class T, int HeadDim, bool Plain, bool Masked, int Buffers = 2>
bd_status launch_resident(const bd_cuda *cuda, const bd_call *call, const AttentionArguments &args) {
  constexpr int kSharedBytes = AttentionWarp<T, HeadDim, Plain, Masked, Buffers>::kSharedBytes;
  const auto kernel = packed_attention<T, HeadDim, Plain, Masked, Buffers>;
  const auto *function = reinterpret_cast<const void *>(kernel);
  BD_CHECK(bd_cuda_status(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes),
                          "give attention its shared memory"));
  int resident;
  BD_CHECK(bd_cuda_status(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, function, kThreads, kSharedBytes),
                          "size attention's grid"));
  resident *= bd_cuda_multiprocessors(cuda, call);
  const int for_each_head = cuda->backend.has_few_blocks ? 2 : resident / args.heads;
  const dim3 blocks(args.heads, std::max(1, std::min(for_each_head, args.item_count)));
  return launch(cuda, "start attention", kernel, {blocks, kThreads, kSharedBytes}, args);
}

template <class T, int HeadDim>
bd_status launch_for_size(const bd_cuda *cuda, const bd_call *call, const AttentionArguments &args) {
  if constexpr (HeadDim <= 64) {
    if (args.mask || args.interleaved) return launch_resident<T, HeadDim, false, true>(cuda, call, args);
    if (args.plain()) return launch_resident<T, HeadDim, true, false>(cuda, call, args);
  } else {
    if (!bd_cuda_uses(cuda, BD_PATH_DOUBLE_BUFFERS) || cuda->backend.takes_stand_ins)
      return launch_resident<T, HeadDim, false, false, 1>(cuda, call, args);
  }
  return launch_resident<T, HeadDim, false, false>(cuda, call, args);
}

template <class T>
bd_status launch_for_type(const bd_cuda *cuda, const bd_call *call, const AttentionArguments &args) {
  if (args.head_size > 64) return launch_for_size<T, 128>(cuda, call, args);
  return args.head_size == 64 ? launch_for_size<T, 64>(cuda, call, args) : launch_for_size<T, 32>(cuda, call, args);
}

}  // namespace

bool bd_cuda_fits_packed_attention(const bd_call *call) {
  const int size = call->attributes.head_size;
  const bool masked = bd_present(&call->in[BD_SCORE_MASK]) || call->attributes.interleaved;
  const bool wide = size > 64 && size <= 128 && size % 8 == 0;
  return call->in[BD_X].dtype != BD_F32 && (size == 32 || size == 64 || (wide && !masked)) &&
         call->attributes.score_scale > 0 && bd_cuda_aligned(call->in[BD_X].data) && bd_cuda_aligned(call->out[0].data);
}

bd_status bd_cuda_packed_attention(bd_cuda *cuda, const bd_call *call) {
  const AttentionArguments args = attention_arguments(cuda, call);
  return call->in[BD_X].dtype == BD_F16 ? launch_for_type<half>(cuda, call, args)
                                        : launch_for_type<nv_bfloat16>(cuda, call, args);
}
