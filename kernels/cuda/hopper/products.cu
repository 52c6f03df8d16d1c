// The kernels that are built, and the choice among them.
#include "kernels/cuda/hopper/products.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "base/e4m3.h"
#include "kernels/cuda/hopper/kernel.cuh"

namespace hopper {
namespace {

struct Kernel {
  bd_dtype input, output;
  Epilogue epilogue;
  int tiling;
  decltype(&multiply<Variant<half, Epilogue::kLinear, kWide>>) function;
  size_t shared_bytes;
};

template <class T>
constexpr bd_dtype kDtype = sizeof(T) == 1   ? BD_E4M3
                            : sizeof(T) == 4 ? BD_F32
                            : kIsHalf<T>     ? BD_F16
                                             : BD_BF16;

template <class T, Epilogue Kind, int TilingIndex>
constexpr Kernel built() {
  using V = Variant<T, Kind, TilingIndex>;
  static_assert(V::kColumns >= BD_MOMENT_COLUMNS, "each tile of a row has room for its moments");
  const bd_dtype output = V::kWritesOutput ? kDtype<typename V::Output> : BD_E4M3;
  return {kDtype<T>, output, Kind, TilingIndex, multiply<V>, sizeof(typename V::Shared)};
}

#define WITH_EVERY_TILING(T, kind) \
  built<T, kind, kWide>(), built<T, kind, kTall>(), built<T, kind, kSquare>(), built<T, kind, kSmall>()

// Each takes half a second to compile, so bf16 has fewer tilings. Half of a wide tile is no whole chunk for a gate.
const Kernel kKernels[] = {
    WITH_EVERY_TILING(half, Epilogue::kLinear),        WITH_EVERY_TILING(half, Epilogue::kGelu),
    WITH_EVERY_TILING(half, Epilogue::kResidual),      WITH_EVERY_TILING(e4m3, Epilogue::kLinear),
    WITH_EVERY_TILING(e4m3, Epilogue::kGelu),          WITH_EVERY_TILING(e4m3, Epilogue::kResidual),
    built<nv_bfloat16, Epilogue::kLinear, kWide>(),    built<nv_bfloat16, Epilogue::kLinear, kSmall>(),
    built<nv_bfloat16, Epilogue::kGelu, kWide>(),      built<nv_bfloat16, Epilogue::kGelu, kSmall>(),
    built<nv_bfloat16, Epilogue::kResidual, kWide>(),  built<nv_bfloat16, Epilogue::kResidual, kTall>(),
    built<nv_bfloat16, Epilogue::kResidual, kSmall>(), built<nv_bfloat16, Epilogue::kGate, kTall>(),
    built<nv_bfloat16, Epilogue::kGate, kSmall>(),
};

struct Problem {
  bd_dtype input, output;
  Epilogue epilogue;
  int64_t m, n;  // n counts both halves of a gate

  bool suits(const Kernel &kernel) const {
    return kernel.input == input && kernel.output == output && kernel.epilogue == epilogue;
  }
  int64_t column_tiles(const Tiling &t) const { return bd_ceil_div(n, t.columns); }
  int64_t cluster_tiles(const Tiling &t) const { return bd_ceil_div(m, t.rows * t.cluster) * column_tiles(t); }
};

Epilogue epilogue_of(const bd_call *call) {
  if (call->attributes.gated) return Epilogue::kGate;
  if (bd_present(&call->in[BD_RESIDUAL])) return Epilogue::kResidual;
  return call->attributes.activation == BD_GELU ? Epilogue::kGelu : Epilogue::kLinear;
}

Problem problem_of(const bd_call *call) {
  return {call->in[BD_X].dtype, call->out[0].dtype, epilogue_of(call), bd_row_count(call->out),
          call->in[BD_WEIGHT].shape[0]};
}

std::optional<Activation> gate_of(bd_activation activation) {
  switch (activation) {
    case BD_GELU: return erf_gelu();
    case BD_GELU_TANH: return kTanhGelu;
    case BD_SILU: return kSilu;
    default: return {};
  }
}

// Whether the epilogue has a use for all that the call gives it.
bool fits_epilogue(const bd_call *call, Epilogue epilogue) {
  const bd_tensor &x = call->in[BD_X], &y = call->out[0], &bias = call->in[BD_BIAS];
  const bd_activation activation = call->attributes.activation;
  const bool has_moments = bd_present(&call->in[BD_MOMENTS]) || bd_present(&call->out[1]);
  if (bd_present(&bias) && bias.dtype != BD_F32) return false;
  if (epilogue == Epilogue::kGate) return gate_of(activation) && !bd_present(&bias) && !has_moments;
  if (epilogue == Epilogue::kResidual) {
    if (activation != BD_IDENTITY || call->in[BD_RESIDUAL].dtype != y.dtype) return false;
    if (x.dtype == BD_E4M3) return x.fixed_scale != 0 && call->out[2].fixed_scale == BD_E4M3_SUM_SCALE;
    return !bd_present(&call->out[2]) && !(y.dtype == BD_F32 && has_moments);
  }
  if (bd_present(&call->out[1]) || (y.dtype == BD_E4M3 && y.fixed_scale != 1)) return false;
  return epilogue == Epilogue::kGelu || activation == BD_IDENTITY;
}

bool accepts_gemm(const bd_call *call) {
  constexpr int64_t kLargest = 1 << 24;  // so that coordinates in bytes, and counts of tiles and steps, fit 32 bits
  const Problem problem = problem_of(call);
  const int64_t k = bd_row_width(&call->in[BD_X]);
  const bd_dtype weights = call->attributes.precision == BD_FP8 ? BD_E4M3 : call->in[BD_WEIGHT].dtype;
  return weights == problem.input && fits_epilogue(call, problem.epilogue) && bd_row_width(call->out) % 16 == 0 &&
         k % 16 == 0 && std::max({problem.m, problem.n, k}) <= kLargest &&
         std::any_of(std::begin(kKernels), std::end(kKernels), [&](const Kernel &each) { return problem.suits(each); });
}

// A block fills a multiprocessor.
int64_t resident_clusters(const bd_cuda *cuda, const bd_call *call, const Tiling &tiling) {
  const int64_t allowed = bd_max(1, bd_cuda_multiprocessors(cuda, call) / tiling.cluster);
  return tiling.cluster == 1 ? allowed : bd_min(allowed, cuda->hopper.resident_pairs);
}

// A tile that qualification chose was timed on a full batch, so small GEMMs still go by the costs.
bool is_preferred(const bd_cuda *cuda, int tiling, const Problem &problem) {
  static_assert(std::size(kTilings) == __builtin_popcount(BD_TILE_PATHS), "the tiles' paths are in the same order");
  const auto path = bd_gpu_path(BD_PATH_TILE_128X192 + tiling);
  const Tiling &t = kTilings[tiling];
  const bool is_large = problem.cluster_tiles(t) * t.cluster >= 2 * cuda->multiprocessors;
  return bd_cuda_uses(cuda, path) && (is_large || cuda->gpu.choice.forced & BD_ONLY(path));
}

// It depends on the problem alone, so results repeat, and whoever reads moments knows how they were written.
const Kernel &choose(const bd_cuda *cuda, const bd_call *call, const Problem &problem) {
  const auto duration = [&](const Kernel &kernel) -> float {
    const Tiling &t = kTilings[kernel.tiling];
    if (!problem.suits(kernel)) return INFINITY;
    if (call->tiling ? call->tiling == kernel.tiling + 1 : is_preferred(cuda, kernel.tiling, problem)) return 0;
    return bd_ceil_div(problem.cluster_tiles(t), resident_clusters(cuda, call, t)) * t.cost * t.rows * t.columns;
  };
  return *std::min_element(std::begin(kKernels), std::end(kKernels),
                           [&](const Kernel &a, const Kernel &b) { return duration(a) < duration(b); });
}

template <class T>
T *data_or_null(const bd_tensor &tensor) {
  return bd_present(&tensor) ? static_cast<T *>(tensor.data) : nullptr;
}

static_assert(std::size(kTilings) == BD_GEMM_TILINGS);

// Moments come from fp16 or e4m3, which have the same tilings.
DeferredNorm norm_of(const bd_cuda *cuda, const bd_call *call) {
  if (!bd_present(&call->in[BD_MOMENTS])) return {};
  const bd_tensor &rows = call->in[bd_present(&call->in[BD_RESIDUAL]) ? BD_RESIDUAL : BD_X];
  const Problem source = {BD_F16, BD_F16, Epilogue::kResidual, bd_row_count(&rows), bd_row_width(&rows)};
  const int parts = source.column_tiles(kTilings[choose(cuda, call, source).tiling]);
  return {data_or_null<float2>(call->in[BD_MOMENTS]), parts, int(source.n), call->attributes.epsilon};
}

Product product_of(const bd_cuda *cuda, const bd_call *call, const bd_tensor &weight) {
  const bd_tensor &x = call->in[BD_X];
  Product product = {};
  product.m = bd_row_count(call->out);
  product.n = bd_row_width(call->out);
  product.k = bd_row_width(&x);
  product.bias = data_or_null<float>(call->in[BD_BIAS]);
  product.gamma = data_or_null<float>(call->in[BD_GAMMA]);
  product.norm = norm_of(cuda, call);
  product.moments = data_or_null<float2>(call->out[1]);
  product.gate = gate_of(call->attributes.activation).value_or(Activation{});
  if (x.dtype != BD_E4M3) return product;
  product.w_scales = bd_e4m3_scales(&weight);
  product.x_scale = x.fixed_scale;
  if (x.fixed_scale == 0) product.x_scales = bd_e4m3_scales(&x);
  return product;
}

// For a matrix that epilogues read or write, if it is present.
bd_status map_chunks(const bd_cuda *cuda, const bd_tensor &matrix, CUtensorMap *map) {
  if (!bd_present(&matrix)) return BD_OK;
  const int row_bytes = matrix.dtype == BD_E4M3 ? Chunk<e4m3>::kRowBytes : Chunk<half>::kRowBytes;
  return bd_hopper_map(cuda, &matrix, kWarpRows, row_bytes, map);
}

// A pair must lie within one group of multiprocessors, so fewer may fit than half their count.
bd_status count_pairs(bd_cuda *cuda, const Kernel &kernel) {
  cudaLaunchAttribute pair = clusters_of(2);
  const cudaLaunchConfig_t config = {dim3(2), dim3(kBlockThreads), kernel.shared_bytes, nullptr, &pair, 1};
  int *pairs = &cuda->hopper.resident_pairs;
  BD_CHECK(
      bd_cuda_status(cudaOccupancyMaxActiveClusters(pairs, reinterpret_cast<const void *>(kernel.function), &config),
                     "size the products' grid"));
  return *pairs ? BD_OK : bd_fail(BD_ERR_DEVICE, "this GPU has no room for a cluster of the path hopper-gemm");
}

}  // namespace
}  // namespace hopper

using namespace hopper;

bd_status bd_hopper_load_kernels(bd_cuda *cuda) {
  BD_CHECK(bd_hopper_find_encoder(cuda));
  for (const Kernel &kernel : kKernels)
    BD_CHECK(bd_cuda_status(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel.function),
                                                 cudaFuncAttributeMaxDynamicSharedMemorySize, kernel.shared_bytes),
                            "give the products their shared memory"));
  return count_pairs(cuda, kKernels[0]);
}

// Attention is asked only whether it can write e4m3.
bool bd_hopper_accepts(const bd_call *call) {
  if (call->op == BD_OP_LINEAR) return accepts_gemm(call);
  return call->op == BD_OP_ATTENTION && call->in[BD_X].dtype == BD_F16 && !bd_present(&call->in[BD_SCORE_MASK]) &&
         !call->attributes.interleaved;
}

// The library's caller may lend memory that is not aligned.
bool bd_hopper_takes(const bd_cuda *cuda, const bd_call *call) {
  if (bd_has_fused_epilogue(call)) return true;
  if (!bd_cuda_uses(cuda, BD_PATH_HOPPER_GEMM) || !accepts_gemm(call)) return false;
  return bd_cuda_aligned(call->in[BD_X].data) && bd_cuda_aligned(call->out[0].data);
}

bd_status bd_hopper_linear(bd_cuda *cuda, const bd_call *call) {
  const Problem problem = problem_of(call);
  const Kernel &kernel = choose(cuda, call, problem);
  const Tiling &tiling = kTilings[kernel.tiling];
  bd_tensor weight = call->in[BD_WEIGHT];
  weight.dtype = problem.input;  // For fp8 it was packed so.
  Arguments args = {};
  args.product = product_of(cuda, call, weight);
  const int w_parts = call->attributes.gated ? 2 : tiling.cluster;
  BD_CHECK(bd_hopper_map(cuda, &call->in[BD_X], tiling.rows, kStageRowBytes, &args.x));
  BD_CHECK(bd_hopper_map(cuda, &weight, tiling.columns / w_parts, kStageRowBytes, &args.w));
  BD_CHECK(map_chunks(cuda, call->in[BD_RESIDUAL], &args.residual));
  BD_CHECK(map_chunks(cuda, call->out[0], problem.output == BD_E4M3 ? &args.y_in_e4m3 : &args.y));
  BD_CHECK(map_chunks(cuda, call->out[2], &args.y_in_e4m3));

  const int64_t clusters = bd_min(resident_clusters(cuda, call, tiling), problem.cluster_tiles(tiling));
  const Grid grid = {dim3(clusters * tiling.cluster), kBlockThreads, kernel.shared_bytes, unsigned(tiling.cluster)};
  return launch(cuda, "start a product", kernel.function, grid, args);
}
