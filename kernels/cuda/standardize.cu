// AFFINE, MOMENTS and STANDARDIZE, over any dimensions.
//
// STANDARDIZE is three kernels: partial sums, their totals, and then AFFINE's, which subtracts and scales first.
// A thread sums a few values in fp32 about the first of them, and only then moves the sums to zero in fp64, so that a
// large mean costs no accuracy. Every sum has a fixed order. A layer norm over short rows goes to the row-wise kernel,
// which reads them once.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/locate.cuh"
#include "kernels/cuda/piece.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int kThreads = 256, kSteps = 32;  // of a thread, about one pivot
constexpr int kShortRow = 16384;

struct Operand {
  void *data;
  bd_dtype dtype;
};

template <class Function>
DEVICE void with_elements(const Operand &operand, int64_t at, Function function) {
  switch (operand.dtype) {
    case BD_F16: return function(static_cast<half *>(operand.data) + at);
    case BD_BF16: return function(static_cast<nv_bfloat16 *>(operand.data) + at);
    default: return function(static_cast<float *>(operand.data) + at);
  }
}

template <class T, int Size>
DEVICE void read(float (&values)[Size], const T *from) {
  const auto piece = *reinterpret_cast<const Piece<T, Size> *>(from);
#pragma unroll
  for (int i = 0; i < Size; ++i) values[i] = piece.get(i);
}

template <int Size>
DEVICE void read_broadcast(float (&values)[Size], const Operand &operand, int64_t at, int64_t stride, float constant) {
  if (operand.data && stride) return with_elements(operand, at, [&](const auto *from) { read(values, from); });
  if (operand.data) with_elements(operand, at, [&](const auto *from) { constant = float(*from); });
#pragma unroll
  for (float &value : values) value = constant;
}

// A standardised value is (x - centre) * scale + shift. The shift is what rounding the mean to the centre lost.
struct alignas(16) Form {
  float centre, scale, shift;
};

struct Affine {
  Operand x, factor, summand, out;
  const Form *forms;  // for each statistic, or NULL
  float scale;
  int64_t count;
  bd_layout layout;
};

template <int Size>
__global__ void __launch_bounds__(kThreads) affine(const Affine __grid_constant__ args) {
  const int64_t first = (int64_t(blockIdx.x) * kThreads + threadIdx.x) * Size;
  if (first >= args.count) return;
  float x[Size], factor[Size], summand[Size];
  read_broadcast(x, args.x, first, 1, 0);
  const Offsets at = locate(args.layout, first);
  read_broadcast(factor, args.factor, at.of[BD_FACTOR], args.layout.stride[BD_FACTOR][0], 1);
  read_broadcast(summand, args.summand, at.of[BD_SUMMAND], args.layout.stride[BD_SUMMAND][0], 0);
  Form form = {0, args.scale, 0};
#pragma unroll
  for (int i = 0; i < Size; ++i) {
    if (args.forms && (i == 0 || args.layout.stride[BD_STATISTIC][0])) form = args.forms[at.of[BD_STATISTIC] + i];
    x[i] = ((x[i] - form.centre) * form.scale + form.shift) * factor[i] + summand[i];
  }
  with_elements(args.out, first, [&](auto *to) {
    Piece<std::remove_pointer_t<decltype(to)>, Size> piece;
    piece.set(x);
    *reinterpret_cast<decltype(piece) *>(to) = piece;
  });
}

// X as columns, each of which is summed. Either a column's values lie in runs, and a team takes a part of it, or
// neighbouring columns do, and a thread takes a part of each column in a piece.
struct Summing {
  const void *x;
  bd_moments *partial;             // [parts, columns]
  bd_layout of_column, in_column;  // Each follows X as its source.
  int64_t columns, length, parts;
  int team_bits;
  bool in_runs;
};

template <class T, int Size>
__global__ void __launch_bounds__(kThreads) sum_parts(const Summing __grid_constant__ args) {
  const int team = 1 << args.team_bits, member = threadIdx.x & (team - 1);
  const int along = args.in_runs ? Size : 1;  // NOLINT(bugprone-branch-clone): they agree when Size is 1
  const int64_t task = ((int64_t(blockIdx.x) * kThreads + threadIdx.x) >> args.team_bits) * (Size / along);
  const int64_t part = task / args.columns, first = (part * kSteps * team + member) * along;
  const T *column = static_cast<const T *>(args.x) + locate(args.of_column, task % args.columns).of[BD_SOURCE];
  const int steps = min(int64_t(kSteps), (args.length - first + team * along - 1) / (team * along));

  float pivots[Size] = {}, sums[Size] = {}, squares[Size] = {};
  if (steps > 0) read(pivots, column + locate(args.in_column, first).of[BD_SOURCE]);
  for (int step = 1; step < steps; ++step) {
    float values[Size];
    read(values, column + locate(args.in_column, first + step * team * along).of[BD_SOURCE]);
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      const float centred = values[i] - pivots[i];
      sums[i] += centred;
      squares[i] += centred * centred;
    }
  }

  bd_moments total = {};
#pragma unroll
  for (int i = 0; i < Size; ++i) {
    const double pivot = pivots[i], sum = sums[i] + steps * pivot;
    const bd_moments own = {sum, squares[i] + pivot * (sums[i] + sum)};
    if (!args.in_runs && part < args.parts) args.partial[task + i] = own;
    total = {total.sum + own.sum, total.squares + own.squares};
  }
  if (!args.in_runs) return;
  total = {across_team(total.sum, Sum(), team), across_team(total.squares, Sum(), team)};
  if (member == 0 && part < args.parts) args.partial[task] = total;
}

struct Totalling {
  const bd_moments *partial;  // [parts, statistics, spread]
  int64_t parts, statistics, spread;
  bd_moments *moments;  // One of these two receives the totals.
  Form *forms;
  double population;
  float epsilon;
  bool rms;
};

// A warp takes a statistic.
__global__ void __launch_bounds__(kThreads) total_parts(const Totalling __grid_constant__ args) {
  const int64_t s = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / 32;
  bd_moments total = {};
  for (int64_t i = lane_id(); s < args.statistics && i < args.parts * args.spread; i += 32) {
    const bd_moments own = args.partial[(i / args.spread * args.statistics + s) * args.spread + i % args.spread];
    total = {total.sum + own.sum, total.squares + own.squares};
  }
  total = {across_lanes(total.sum, Sum()), across_lanes(total.squares, Sum())};
  if (s >= args.statistics || lane_id()) return;
  if (args.moments) {
    args.moments[s] = total;
    return;
  }
  const double mean = args.rms ? 0 : total.sum / args.population,
               variance = total.squares / args.population - mean * mean;
  const float centre = mean, scale = 1 / sqrtf(float(variance < 0 ? 0 : variance) + args.epsilon);
  args.forms[s] = {centre, scale, float(centre - mean) * scale};
}

Grid grid_of(int64_t threads) { return {dim3(bd_ceil_div(threads, kThreads)), kThreads}; }

bd_status queue_affine(bd_cuda *cuda, const bd_call *call, bd_slot factor, bd_slot summand, const Form *forms) {
  Affine args = {};
  args.layout = bd_broadcast_layout(call->out, &call->in[factor], &call->in[summand],
                                    forms ? call->attributes.reduced : unsigned(BD_ALL_DIMS));
  PieceSize size(args.layout.shape[0]);
  const auto operand = [&](const bd_tensor &tensor) { return Operand{size.admit(tensor), tensor.dtype}; };
  args.x = operand(call->in[BD_X]);
  args.factor = operand(call->in[factor]);
  args.summand = operand(call->in[summand]);
  args.out = operand(call->out[0]);
  args.forms = forms;
  args.scale = call->attributes.score_scale;
  args.count = bd_elements(call->out);
  if (size.wide()) return launch(cuda, "start scaling", affine<kWidePiece>, grid_of(args.count / kWidePiece), args);
  return launch(cuda, "start scaling", affine<1>, grid_of(args.count), args);
}

bd_status queue_sums(bd_cuda *cuda, const bd_call *call, bd_moments *partial, Totalling &totalling) {
  const bd_tensor &x = call->in[BD_X];
  const bd_columns columns = bd_columns_of(call);
  const bd_layout layout = bd_broadcast_layout(&x, nullptr, nullptr, columns.reduced);
  PieceSize size(layout.shape[0]);
  Summing args = {size.admit(x),
                  partial,
                  {},
                  {},
                  bd_extent(call, ~columns.reduced),
                  bd_extent(call, columns.reduced),
                  0,
                  0,
                  !layout.stride[BD_STATISTIC][0]};
  for (int64_t d = 0, stride = 1; d < layout.dims; stride *= layout.shape[d++]) {
    bd_layout &own = layout.stride[BD_STATISTIC][d] ? args.of_column : args.in_column;
    own.shape[own.dims] = layout.shape[d];
    own.stride[BD_SOURCE][own.dims++] = stride;
  }
  const int piece = size.wide() ? kWidePiece : 1, along = args.in_runs ? piece : 1;
  if (args.in_runs) args.team_bits = size.team_bits(1, kThreads);
  args.parts = bd_ceil_div(args.length, along * kSteps << args.team_bits);
  totalling.partial = partial;
  totalling.parts = args.parts;
  totalling.spread = columns.spread;
  const Grid grid = grid_of(args.parts * args.columns / (piece / along) << args.team_bits);
  return with_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    return launch(cuda, "start summing", size.wide() ? sum_parts<T, kWidePiece> : sum_parts<T, 1>, grid, args);
  });
}

// The call as a row-wise one, if it is a layer norm over short rows.
bool as_layer_norm(const bd_call *call, bd_call &norm) {
  const bd_tensor *in = call->in;
  if (call->op != BD_OP_STANDARDIZE || bd_present(&in[BD_WHOLE_MOMENTS])) return false;
  const bd_layout layout = bd_broadcast_layout(call->out, &in[BD_GAMMA], &in[BD_BETA], call->attributes.reduced);
  const int64_t width = layout.shape[0];
  const auto spans_row = [&](bd_slot slot, int followed) {
    return !bd_present(&in[slot]) || (layout.stride[followed][0] && bd_elements(&in[slot]) == width);
  };
  norm = *call;
  norm.op = BD_OP_LAYER_NORM;
  norm.out[0] = {call->out[0].data, call->out[0].dtype, 2, {bd_statistic_count(call), width}, {}, 0};
  return !layout.stride[BD_STATISTIC][0] && width == bd_population(call) && width <= kShortRow &&
         spans_row(BD_GAMMA, BD_FACTOR) && spans_row(BD_BETA, BD_SUMMAND);
}

}  // namespace

bd_status bd_cuda_affine(bd_cuda *cuda, const bd_call *call) { return queue_affine(cuda, call, BD_Y, BD_Z, nullptr); }

// The workspace holds the forms and then the partial sums, of which all but a column's last cover kSteps values or
// more.
bd_status bd_cuda_prepare_standardize(bd_backend * /*backend*/, bd_call *call) {
  const int64_t sums = bd_extent(call, call->attributes.reduced) / kSteps + bd_columns_of(call).most_spread;
  call->workspace_bytes = bd_statistic_count(call) * (sizeof(Form) + sums * sizeof(bd_moments));
  return BD_OK;
}

bd_status bd_cuda_standardize(bd_cuda *cuda, const bd_call *call) {
  if (bd_call norm; as_layer_norm(call, norm)) return bd_cuda_rowwise(cuda, &norm);
  const bool given = bd_present(&call->in[BD_WHOLE_MOMENTS]);
  Totalling args = {static_cast<bd_moments *>(call->in[BD_WHOLE_MOMENTS].data),
                    given,
                    bd_statistic_count(call),
                    1,
                    call->op == BD_OP_MOMENTS ? static_cast<bd_moments *>(call->out[0].data) : nullptr,
                    static_cast<Form *>(call->workspace),
                    double(bd_population(call)),
                    call->attributes.epsilon,
                    call->attributes.rms};
  if (!given && bd_elements(&call->in[BD_X]))
    BD_CHECK(queue_sums(cuda, call, reinterpret_cast<bd_moments *>(args.forms + args.statistics), args));
  BD_CHECK(launch(cuda, "start totalling", total_parts, grid_of(32 * args.statistics), args));
  return args.moments ? BD_OK : queue_affine(cuda, call, BD_GAMMA, BD_BETA, args.forms);
}
