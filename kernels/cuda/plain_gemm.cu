// The GEMM of last resort, for a problem that cuBLASLt refuses: any type, shape and alignment, without tensor cores.
//
// A block takes a square of the result, and each thread every 16th of its rows and columns. The operands pass through
// shared memory as fp32, so one kernel serves every type.
#include "kernels/cuda/plain_gemm.h"

#include "kernels/cuda/launch.cuh"

namespace {

constexpr int kSide = 64, kDepth = 16, kThreadsAcross = 16, kThreads = kThreadsAcross * kThreadsAcross;
constexpr int kOwn = kSide / kThreadsAcross;

// One matrix of x, or of the weight. A line is a row of x, or what makes a column of the result.
struct Operand {
  const void *data;
  int64_t first, lines, line_stride, term_stride;
};

struct PlainGemm {
  bd_cuda_product product;
  const float *sums;  // If the library has made them, [rows, columns].
};

// The sign, exponent and mantissa line up with fp16's, whose exponent's bias is larger by 8.
DEVICE float from_e4m3(uint32_t byte) {
  if ((byte & 0x7f) == 0x7f) return NAN;
  return 256 * unpack<half>((byte & 0x80) << 8 | (byte & 0x7f) << 7, 0);
}

DEVICE float load(const void *data, bd_dtype dtype, int64_t i) {
  if (dtype == BD_F32) return static_cast<const float *>(data)[i];
  if (dtype == BD_E4M3) return from_e4m3(static_cast<const uint8_t *>(data)[i]);
  const uint16_t bits = static_cast<const uint16_t *>(data)[i];
  return dtype == BD_F16 ? unpack<half>(bits, 0) : unpack<nv_bfloat16>(bits, 0);
}

DEVICE void store(void *data, bd_dtype dtype, int64_t i, float value) {
  if (dtype == BD_F32)
    static_cast<float *>(data)[i] = value;
  else
    static_cast<uint16_t *>(data)[i] = dtype == BD_F16 ? pack<half>(value, 0) : pack<nv_bfloat16>(value, 0);
}

using Tile = float[kSide][kDepth + 1];  // The odd row spreads a column over the banks.

DEVICE void fill(Tile &tile, const Operand &from, const bd_cuda_product &p, int64_t first_line, int64_t first_term) {
#pragma unroll 1
  for (int i = threadIdx.x; i < kSide * kDepth; i += kThreads) {
    const int64_t line = first_line + i / kDepth, term = first_term + i % kDepth;
    const int64_t at = from.first + line * from.line_stride + term * from.term_stride;
    tile[i / kDepth][i % kDepth] = line < from.lines && term < p.inner ? load(from.data, p.dtype, at) : 0;
  }
}

DEVICE void finish(const PlainGemm &args, int64_t row, int64_t column, float sum) {
  const bd_cuda_product &p = args.product;
  if (row >= p.rows || column >= p.columns) return;
  if (args.sums) sum = args.sums[row * p.columns + column];
  if (p.scales.rows) sum *= p.scales.rows[row] * p.scales.columns[column];
  if (p.bias) sum += load(p.bias, p.out_dtype, column);
  store(p.out, p.out_dtype, (blockIdx.y * p.rows + row) * p.out_stride + column, sum);
}

__global__ void __launch_bounds__(kThreads) plain_gemm(const PlainGemm __grid_constant__ args) {
  __shared__ Tile x_tile, weight_tile;
  const bd_cuda_product &p = args.product;
  const Operand x = {p.x, blockIdx.y * p.rows * p.inner, p.rows, p.inner, 1};
  const Operand weight = {p.weight, blockIdx.y * p.columns * p.inner, p.columns, p.inner_first ? 1 : p.inner,
                          p.inner_first ? p.columns : 1};
  const unsigned squares_across = (p.columns + kSide - 1) / kSide;
  const int64_t first_row = int64_t(blockIdx.x / squares_across) * kSide;
  const int64_t first_column = int64_t(blockIdx.x % squares_across) * kSide;
  const auto own_row = [](int i) { return threadIdx.x / kThreadsAcross + i / kOwn * kThreadsAcross; };
  const auto own_column = [](int i) { return threadIdx.x % kThreadsAcross + i % kOwn * kThreadsAcross; };

  float sums[kOwn * kOwn] = {};
  const int64_t terms = args.sums ? 0 : p.inner;
  for (int64_t first_term = 0; first_term < terms; first_term += kDepth) {
    fill(x_tile, x, p, first_row, first_term);
    fill(weight_tile, weight, p, first_column, first_term);
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < kOwn * kOwn; ++i) sums[i] += x_tile[own_row(i)][k] * weight_tile[own_column(i)][k];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i) finish(args, first_row + own_row(i), first_column + own_column(i), sums[i]);
}

}  // namespace

bd_status bd_cuda_plain_gemm(bd_cuda *cuda, const bd_cuda_product *product, const float *sums) {
  const dim3 blocks(bd_ceil_div(product->rows, kSide) * bd_ceil_div(product->columns, kSide),
                    bd_max(product->batch, 1));
  return launch(cuda, "start a GEMM", plain_gemm, {blocks, kThreads}, {*product, sums});
}
