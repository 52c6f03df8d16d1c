// The arguments of a product, the sizes and shared memory of one variant of its kernel, and the order of its tiles.
#pragma once

#include "kernels/cuda/hopper/chunk.cuh"
#include "kernels/cuda/ptx_sm90.cuh"

namespace hopper {

// With p = x w^T, times the scales of e4m3. Mean and rstd describe the rows that Product::norm names.
enum class Epilogue {
  kLinear,    // y = rstd * p + bias
  kGelu,      // y = gelu(rstd * p + bias); from e4m3, y is e4m3 with a scale of 1
  kResidual,  // y = p + bias + gamma * (residual - mean) * rstd, its moments, and from e4m3 a copy in e4m3;
              // from bf16, y = p + bias + residual, in fp32
  kGate,      // y = activation(left half of p) * right half
};

// f(2h) = h + h tanh(c0 h + c1 h^3 + c2 h^5)
struct Activation {
  float c0, c1, c2;
};

// A fit, within 3e-5.
__host__ __device__ constexpr Activation erf_gelu() { return {1.59501577F, 0.296045168F, -0.0112485373F}; }
constexpr Activation kTanhGelu = {1.59576912F, 0.285419265F, 0}, kSilu = {1, 0, 0};

// The statistics of a LayerNorm that has not been applied yet.
struct DeferredNorm {
  const float2 *moments;  // [parts][m] sum and sum of squares
  int parts;              // 0 means no norm: mean 0, rstd 1
  int width;              // of a whole row
  float epsilon;
};

// y [m, n] from x [m, k] and w [n, k], or for a gate w [2n, k]
struct Product {
  int m, n, k;
  const float *bias, *gamma;  // [n]; NULL for zeros and for ones
  DeferredNorm norm;          // of the residual if there is one, and otherwise of x
  float2 *moments;            // NULL, or [tiles along n][m]
  Activation gate;

  const float *x_scales, *w_scales;  // [m] and [n], for e4m3
  float x_scale;                     // in place of x_scales, if that is NULL
};

struct Arguments {
  CUtensorMap x, w, residual, y, y_in_e4m3;
  Product product;
};

// One warpgroup computes rows x columns. The blocks of a cluster lie along m and share w.
struct Tiling {
  int rows, columns, cluster;
  float cost;  // rough time for each result on a full H200
};
enum { kWide, kTall, kSquare, kSmall };
constexpr Tiling kTilings[] = {{128, 192, 2, 1}, {192, 128, 2, 1.02F}, {128, 128, 2, 1.07F}, {64, 128, 1, 1.5F}};

constexpr int kGroups = 2;  // consumer warpgroups; a third warpgroup feeds them
constexpr int kGroupWarps = 4, kGroupThreads = 128;
constexpr int kBlockThreads = (kGroups + 1) * kGroupThreads;
constexpr int kSharedLimit = 227 * 1024;
constexpr int kStageRowBytes = 128;  // the depth of one stage of the pipeline
constexpr int kMmaRows = 64, kMmaDepthBytes = 32;

DEVICE int ceil_div(int a, int b) { return (a + b - 1) / b; }

template <class T, Epilogue Kind, int TilingIndex>
struct Variant {
  using Input = T;
  static constexpr bool kScaled = std::is_same_v<T, e4m3>;
  static constexpr bool kGelu = Kind == Epilogue::kGelu, kResidual = Kind == Epilogue::kResidual;
  static constexpr bool kGate = Kind == Epilogue::kGate;
  static constexpr bool kIsBf16 = std::is_same_v<T, nv_bfloat16>, kHasMoments = kResidual && !kIsBf16;
  static constexpr bool kWritesE4m3 = kScaled && (kGelu || kResidual), kWritesOutput = !(kScaled && kGelu);
  using Output = std::conditional_t<!kIsBf16, half, std::conditional_t<kResidual, float, T>>;
  using OutChunk = Chunk<Output>;

  static constexpr int kRows = kTilings[TilingIndex].rows, kColumns = kTilings[TilingIndex].columns;
  static constexpr int kOutColumns = kGate ? kColumns / 2 : kColumns, kCluster = kTilings[TilingIndex].cluster;
  static constexpr int kBands = kRows / kMmaRows, kBandChunks = kOutColumns / OutChunk::kColumns;
  static_assert(kOutColumns % OutChunk::kColumns == 0);

  // Chunks stored behind one fence. With a residual, shared memory has room for one only.
  static constexpr int kBatchChunks = kResidual ? 1 : kBandChunks;
  static constexpr int kResidualSlots = kResidual ? 2 : 0;

  // One warp's staging memory holds its results, then those in e4m3, and then its residual.
  static constexpr int kE4m3Offset = kWritesOutput * kBatchChunks * OutChunk::kBytes;
  static constexpr int kResidualOffset = kE4m3Offset + kWritesE4m3 * kBatchChunks * Chunk<e4m3>::kBytes;
  static constexpr int kStagingBytes = kResidualOffset + kResidualSlots * OutChunk::kBytes;

  using Accumulator = float[kBands][kColumns / 8][4];

  struct Stage {
    uint8_t x[kRows][kStageRowBytes], w[kColumns][kStageRowBytes];
  };
  // Entry 4p + l % 4 of a column vector holds the four columns that lane l has in patch p.
  struct Constants {
    float4 bias[kColumns / 4], gamma[kColumns / 4], scale[kColumns / 4];
    float2 row[kRows];  // rstd and -mean * rstd; without a residual, the first includes x's scale
  };

  static constexpr int kBarrierBytes = 512;
  static constexpr int kGroupBytes = kGroupWarps * kStagingBytes + sizeof(Constants);
  static constexpr int kStages = (kSharedLimit - kGroups * kGroupBytes - kBarrierBytes) / sizeof(Stage);

  struct Shared {
    Stage stage[kStages];
    uint8_t staging[kGroups][kGroupWarps][kStagingBytes];
    Constants constants[kGroups];
    Mbarrier stage_full[kStages], stage_empty[kStages];
    Mbarrier constants_full[kGroups], constants_empty[kGroups];
    Mbarrier residual_full[kGroups][kGroupWarps][kResidual ? kResidualSlots : 1];
  };
  static_assert(sizeof(Shared) <= kSharedLimit);
  static_assert(sizeof(Stage) % 1024 == 0 && kStagingBytes % 1024 == 0, "the swizzle repeats every 1,024 bytes");
};

struct Position {
  int row, column;
};

// Clusters take tiles in turn, columns fastest: x comes from memory once, and w stays in L2.
// A block's turns go to its two consumer groups alternately.
template <class V>
struct Schedule {
  const Product &product;

  static DEVICE int rank() { return blockIdx.x % V::kCluster; }
  DEVICE int depth_steps() const { return ceil_div(product.k * int(sizeof(typename V::Input)), kStageRowBytes); }
  DEVICE bool has(int turn) const { return index(turn) < uint32_t(row_tiles() * column_tiles()); }
  DEVICE Position tile(int turn) const {
    const int row = index(turn) / column_tiles(), column = index(turn) % column_tiles();
    return {(row * V::kCluster + rank()) * V::kRows, column * V::kOutColumns};
  }

  DEVICE int row_tiles() const { return ceil_div(product.m, V::kRows * V::kCluster); }
  DEVICE int column_tiles() const { return ceil_div(product.n, V::kOutColumns); }
  static DEVICE uint32_t index(int turn) { return (blockIdx.x + turn * gridDim.x) / V::kCluster; }
};

}  // namespace hopper
