/* Our own products for Hopper. Start reading at kernel.cuh. */
#pragma once

#include <cuda.h> /* for its types: libcuda is not linked */

#include "kernels/cuda/context.h"

BD_BEGIN_C

/* tensor_map.c: a dense matrix that moves in boxes of `box_rows` rows of 64 or 128 bytes, swizzled in shared memory.
 * Loads give zeros outside the matrix, and stores are clipped to it. */
bd_status bd_hopper_find_encoder(bd_cuda *cuda);
bd_status bd_hopper_map(const bd_cuda *cuda, const bd_tensor *matrix, int box_rows, int box_bytes, CUtensorMap *map);

/* products.cu */
bd_status bd_hopper_load_kernels(bd_cuda *cuda);

/* Whether a kernel takes a call of these slots, types and shapes; and whether to run this LINEAR, with its data. */
bool bd_hopper_accepts(const bd_call *call);
bool bd_hopper_takes(const bd_cuda *cuda, const bd_call *call);
bd_status bd_hopper_linear(bd_cuda *cuda, const bd_call *call);

BD_END_C
