#pragma once

#include "kernels/cuda/context.h"

BD_BEGIN_C

/* Queues a product that cuBLASLt refuses. Given the fp32 `sums` [rows, columns], it only scales them, adds the bias
 * and stores them. */
bd_status bd_cuda_plain_gemm(bd_cuda *cuda, const bd_cuda_product *product, const float *sums);

BD_END_C
