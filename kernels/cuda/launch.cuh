// Every kernel takes one struct, as `const Arguments __grid_constant__`, and starts through launch().
#pragma once

#include <type_traits>

#include "kernels/cuda/context.h"
#include "kernels/cuda/ptx.cuh"

struct Grid {
  dim3 blocks;
  unsigned threads;
  size_t shared_bytes = 0;
  unsigned cluster = 0;  // blocks, if they form clusters

  // Its launch takes about as long as its work. A larger grid would only hold the multiprocessors while it waits.
  bool is_small() const { return uint64_t(blocks.x) * blocks.y * blocks.z * threads <= 1 << 16; }
};

// A kernel with this second parameter may start while the one before it runs (programmatic dependent launch).
struct Previous {
  bool may_be_running;

  // Every thread calls this before it touches global memory.
  DEVICE void await() const {
    if (!may_be_running) return;
    wait_for_previous_grid();
    let_next_grid_start();
  }
};

inline cudaLaunchAttribute clusters_of(unsigned blocks) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {blocks, 1, 1};
  return attribute;
}

// `action` completes "CUDA could not ...".
template <class Arguments, class... OptionalPrevious>
bd_status launch(const bd_cuda *cuda, const char *action, void (*kernel)(Arguments, OptionalPrevious...),
                 const Grid &grid, const std::decay_t<Arguments> &arguments) {
  Previous previous = {sizeof...(OptionalPrevious) && bd_cuda_uses(cuda, BD_PATH_DEPENDENT_LAUNCH) && grid.is_small()};
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {grid.blocks, dim3(grid.threads), grid.shared_bytes, cuda->stream.handle, attributes, 0};
  if (previous.may_be_running) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster) attributes[config.numAttrs++] = clusters_of(grid.cluster);
  void *addresses[] = {const_cast<std::decay_t<Arguments> *>(&arguments), &previous};
  return bd_cuda_status(cudaLaunchKernelExC(&config, reinterpret_cast<const void *>(kernel), addresses), action);
}

// Calls `function` with a value of the C++ type of a floating-point dtype.
template <class Function>
bd_status with_type(bd_dtype dtype, Function function) {
  if (dtype == BD_F16) return function(half());
  if (dtype == BD_BF16) return function(nv_bfloat16());
  return function(float());
}
