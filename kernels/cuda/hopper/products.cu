// The kernels that are built, and the choice among them.
#include "kernels/cuda/hopper/products.h"

#include <algorithm>
#include <iterator>

#include "base/e4m3.h"
#include "kernels/cuda/hopper/kernel.cuh"

namespace hopper {
namespace {

struct Kernel {
  bd_dtype input;
  Epilogue epilogue;
  int tiling;
  decltype(&multiply<Variant<half, Epilogue::kLinear, kWide>>) function;
  size_t shared_bytes;
};

template <class T, Epilogue Kind, int TilingIndex>
constexpr Kernel built() {
  using V = Variant<T, Kind, TilingIndex>;
  static_assert(V::kColumns >= BD_MOMENT_COLUMNS, "each tile of a row has room for its moments");
  const bd_dtype input = V::kScaled ? BD_E4M3 : std::is_same_v<T, half> ? BD_F16 : BD_BF16;
  return {input, Kind, TilingIndex, multiply<V>, sizeof(typename V::Shared)};
}

// Each takes half a second to compile, so bf16 has fewer tilings. Its residual is fp32, and so not ours to add.
// A result in e4m3 needs a pass over whole rows for their scales, and that pass applies the GELU too.
const Kernel kKernels[] = {
    built<half, Epilogue::kLinear, kWide>(),        built<half, Epilogue::kLinear, kTall>(),
    built<half, Epilogue::kLinear, kSquare>(),      built<half, Epilogue::kLinear, kSmall>(),
    built<half, Epilogue::kGelu, kWide>(),          built<half, Epilogue::kGelu, kTall>(),
    built<half, Epilogue::kGelu, kSquare>(),        built<half, Epilogue::kGelu, kSmall>(),
    built<half, Epilogue::kResidual, kWide>(),      built<half, Epilogue::kResidual, kTall>(),
    built<half, Epilogue::kResidual, kSquare>(),    built<half, Epilogue::kResidual, kSmall>(),
    built<nv_bfloat16, Epilogue::kLinear, kWide>(), built<nv_bfloat16, Epilogue::kLinear, kSmall>(),
    built<nv_bfloat16, Epilogue::kGelu, kWide>(),   built<nv_bfloat16, Epilogue::kGelu, kSmall>(),
    built<e4m3, Epilogue::kLinear, kWide>(),        built<e4m3, Epilogue::kLinear, kTall>(),
    built<e4m3, Epilogue::kLinear, kSquare>(),      built<e4m3, Epilogue::kLinear, kSmall>(),
};

struct Problem {
  bd_dtype input;
  Epilogue epilogue;
  int64_t m, n;

  bool suits(const Kernel &kernel) const { return kernel.input == input && kernel.epilogue == epilogue; }
  int64_t column_tiles(const Tiling &t) const { return bd_ceil_div(n, t.columns); }
  int64_t cluster_tiles(const Tiling &t) const { return bd_ceil_div(m, t.rows * t.cluster) * column_tiles(t); }
};

Problem problem_of(const bd_call *call) {
  const Epilogue epilogue = bd_present(&call->in[BD_Y])              ? Epilogue::kResidual
                            : call->attributes.activation == BD_GELU ? Epilogue::kGelu
                                                                     : Epilogue::kLinear;
  return {call->in[BD_X].dtype, epilogue, bd_row_count(call->out), bd_row_width(call->out)};
}

bool has_our_types(const bd_call *call) {
  const bd_dtype x = call->in[BD_X].dtype, out = call->out[0].dtype;
  if (call->attributes.precision != BD_UNQUANTISED) return x == BD_E4M3 && out == BD_F16 && !bd_shares_a_norm(call);
  return out == x && call->in[BD_WEIGHT].dtype == x && (!bd_present(&call->in[BD_Y]) || call->in[BD_Y].dtype == x);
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
    if (is_preferred(cuda, kernel.tiling, problem)) return 0;
    return bd_ceil_div(problem.cluster_tiles(t), resident_clusters(cuda, call, t)) * t.cost * t.rows * t.columns;
  };
  return *std::min_element(std::begin(kKernels), std::end(kKernels),
                           [&](const Kernel &a, const Kernel &b) { return duration(a) < duration(b); });
}

template <class T>
T *data_or_null(const bd_tensor &tensor) {
  return bd_present(&tensor) ? static_cast<T *>(tensor.data) : nullptr;
}

DeferredNorm norm_of(const bd_cuda *cuda, const bd_call *call) {
  if (!bd_present(&call->in[BD_MOMENTS])) return {};
  const bd_tensor &rows = call->in[bd_present(&call->in[BD_Y]) ? BD_Y : BD_X];
  const Problem source = {rows.dtype, Epilogue::kResidual, bd_row_count(&rows), bd_row_width(&rows)};
  const int parts = source.column_tiles(kTilings[choose(cuda, call, source).tiling]);
  return {data_or_null<float2>(call->in[BD_MOMENTS]), parts, int(source.n), call->attributes.epsilon};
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

bool bd_hopper_accepts(const bd_call *call) {
  constexpr int64_t kLargest = 1 << 24;  // so that coordinates in bytes, and counts of tiles and steps, fit 32 bits
  const Problem problem = problem_of(call);
  const int64_t k = bd_row_width(&call->in[BD_X]);
  return has_our_types(call) &&
         call->attributes.activation == (problem.epilogue == Epilogue::kGelu ? BD_GELU : BD_IDENTITY) &&
         bd_present(&call->out[1]) == (problem.epilogue == Epilogue::kResidual) && problem.n % 16 == 0 && k % 16 == 0 &&
         std::max({problem.m, problem.n, k}) <= kLargest &&
         std::any_of(std::begin(kKernels), std::end(kKernels), [&](const Kernel &each) { return problem.suits(each); });
}

// The library's caller may lend memory that is not aligned.
bool bd_hopper_takes(const bd_cuda *cuda, const bd_call *call) {
  if (bd_shares_a_norm(call)) return true;
  if (!bd_cuda_uses(cuda, BD_PATH_HOPPER_GEMM) || !bd_hopper_accepts(call)) return false;
  return bd_cuda_aligned(call->in[BD_X].data) && bd_cuda_aligned(call->out[0].data);
}

bd_status bd_hopper_linear(bd_cuda *cuda, const bd_call *call) {
  const Problem problem = problem_of(call);
  const Kernel &kernel = choose(cuda, call, problem);
  const Tiling &tiling = kTilings[kernel.tiling];
  bd_tensor weight = call->in[BD_WEIGHT];
  weight.dtype = problem.input;  // For fp8 it was packed so.
  const bool scaled = problem.input == BD_E4M3;
  Arguments args = {};
  args.product = {int(problem.m),
                  int(problem.n),
                  int(bd_row_width(&call->in[BD_X])),
                  data_or_null<float>(call->in[BD_BIAS]),
                  data_or_null<float>(call->in[BD_GAMMA]),
                  norm_of(cuda, call),
                  scaled ? bd_e4m3_scales(&call->in[BD_X]) : nullptr,
                  scaled ? bd_e4m3_scales(&weight) : nullptr,
                  data_or_null<float2>(call->out[1])};
  BD_CHECK(bd_hopper_map(cuda, &call->in[BD_X], tiling.rows, &args.x));
  BD_CHECK(bd_hopper_map(cuda, &weight, tiling.columns / tiling.cluster, &args.w));
  BD_CHECK(bd_hopper_map(cuda, &call->out[0], kWarpRows, &args.y));
  if (problem.epilogue == Epilogue::kResidual)
    BD_CHECK(bd_hopper_map(cuda, &call->in[BD_Y], kWarpRows, &args.residual));

  const int64_t clusters = bd_min(resident_clusters(cuda, call, tiling), problem.cluster_tiles(tiling));
  const Grid grid = {dim3(clusters * tiling.cluster), kBlockThreads, kernel.shared_bytes, unsigned(tiling.cluster)};
  return launch(cuda, "start a product", kernel.function, grid, args);
}
