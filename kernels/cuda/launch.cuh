// Every kernel takes one struct, as `const Arguments __grid_constant__`, and starts through launch().
#pragma once

#include <type_traits>

#include "kernels/cuda/context.h"
#include "kernels/cuda/ptx.cuh"

struct Grid {
  dim3 blocks;
  unsigned threads;
  size_t shared_bytes = 0;
};

// `action` completes "CUDA could not ...".
template <class Arguments>
bd_status launch(const bd_cuda *cuda, const char *action, void (*kernel)(Arguments), const Grid &grid,
                 std::decay_t<Arguments> arguments) {
  void *addresses[] = {&arguments};
  return bd_cuda_status(cudaLaunchKernel(reinterpret_cast<const void *>(kernel), grid.blocks, dim3(grid.threads),
                                         addresses, grid.shared_bytes, cuda->stream.handle),
                        action);
}

// Calls `function` with a value of the C++ type of a floating-point dtype.
template <class Function>
bd_status with_type(bd_dtype dtype, Function function) {
  if (dtype == BD_F16) return function(half());
  if (dtype == BD_BF16) return function(nv_bfloat16());
  return function(float());
}
