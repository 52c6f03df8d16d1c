// out = norm(activation(X[X_ROWS] + Y[Y_ROWS] + Z[Z_ROWS] + BIAS)) * GAMMA + BETA, for all the row-wise operations.
// GATE is one of them here: its left half is X, and its right half multiplies the activation.
// SOFTMAX is another, whose two statistics are the largest value and the sum of exponentials.
//
// Memory traffic sets the time. A team of threads holds a row in registers and reads it once, in 16-byte accesses:
// 16 threads at width 384, a warp at 768, a block at 4096. Under a norm, a still wider row is read three times.
// Widths that are no multiple of 8 move single values. Types are chosen at run time, by branches that all threads
// take alike. The variance is taken about the mean, since E[x^2] - E[x]^2 cancels when the mean is large.
//
// Around fp8 products, X may be sums that still lack their scales, and a result may be quantised. That takes one more
// reduction, for the row's peak. Both are compiled apart, and cost the other calls no registers.
#include <cuda_fp8.h>

#include <cfloat>

#include "base/e4m3.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/piece.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int kThreads = 128, kPieces = 4;

struct Term {
  const void *data;
  const int32_t *rows;
  int64_t first_row, row_count;
  bd_dtype dtype;
};

struct Output {
  void *data;
  bd_dtype dtype;
};

struct Quantised {
  uint8_t *bytes;
  float *scales;
  int stride;
};

struct Rowwise {
  Term terms[BD_TERMS], gate;
  Output outputs[BD_ROW_WISE_OUTPUTS], sum;  // The sum is the values before the norm.
  Quantised quantised;
  bd_cuda_scales of_x;
  const float *bias, *gamma, *beta;
  int64_t rows;
  int width, term_stride, team_bits;
  bd_activation activation;
  bool norm, rms;
  float epsilon;
};

struct Product {
  DEVICE float operator()(float a, float b) const { return a * b; }
};

// A thread's part of a span of a row: kPieces pieces, a team's width apart. Those past `end` hold zeros.
template <int Size>
struct Strip {
  float values[kPieces][Size];
  int first, step, end;

  DEVICE int column(int piece) const { return first + piece * step; }
  DEVICE bool has(int piece) const { return column(piece) < end; }

  // Every load starts before the first is used.
  template <class T, class Merge>
  DEVICE void merge(const T *row, Merge merge) {
    Piece<T, Size> loaded[kPieces] = {};
#pragma unroll
    for (int p = 0; p < kPieces; ++p)
      if (has(p)) loaded[p] = *reinterpret_cast<const Piece<T, Size> *>(row + column(p));
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
#pragma unroll
      for (int i = 0; i < Size; ++i) values[p][i] = merge(values[p][i], loaded[p].get(i));
    }
  }

  template <class Function>
  DEVICE void each(Function function) {
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
      if (!has(p)) continue;
#pragma unroll
      for (float &value : values[p]) function(value);
    }
  }

  template <class T>
  DEVICE void store(T *row) const {
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
      Piece<T, Size> piece;
      piece.set(values[p]);
      if (has(p)) *reinterpret_cast<Piece<T, Size> *>(row + column(p)) = piece;
    }
  }
};

template <int Size, class Merge>
DEVICE void merge_term(Strip<Size> &strip, const Term &term, int64_t row, int stride, Merge merge) {
  if (term.rows) row = term.rows[row] - term.first_row;
  if (row < 0 || row >= term.row_count) return;
  switch (term.dtype) {
    case BD_F16: return strip.merge(static_cast<const half *>(term.data) + row * stride, merge);
    case BD_BF16: return strip.merge(static_cast<const nv_bfloat16 *>(term.data) + row * stride, merge);
    default: return strip.merge(static_cast<const float *>(term.data) + row * stride, merge);
  }
}

// The erf form, x Phi(x), with the normal tail from Abramowitz and Stegun 26.2.17, which is within 7.5e-8.
// erff takes twice the instructions, enough to set the time of the largest pass in a layer.
DEVICE float gelu(float x) {
  constexpr float kDensityAtZero = 0.39894228F, kHalfLog2E = 0.72134752F;
  const float t = fast_reciprocal(1 + 0.2316419F * fabsf(x));
  const float series = t * (0.31938153F + t * (-0.35656378F + t * (1.7814779F + t * (-1.821256F + t * 1.3302744F))));
  const float tail = kDensityAtZero * fast_exp2(-kHalfLog2E * x * x) * series;
  return fmaxf(x, 0) - fabsf(x) * tail;
}

template <int Size>
DEVICE void activate(Strip<Size> &strip, bd_activation activation) {
  constexpr float kRootTwoOverPi = 0.79788456F, kCubic = 0.044715F;
  switch (activation) {
    case BD_IDENTITY: return;
    case BD_GELU: return strip.each([](float &x) { x = gelu(x); });
    case BD_GELU_TANH:
      return strip.each([](float &x) { x *= 0.5F + 0.5F * tanhf(kRootTwoOverPi * (x + kCubic * x * x * x)); });
    case BD_RELU: return strip.each([](float &x) { x = x < 0 ? 0 : x; });  // fmaxf would hide a NaN
    case BD_TANH: return strip.each([](float &x) { x = tanhf(x); });
    case BD_SILU: return strip.each([](float &x) { x *= fast_reciprocal(1 + fast_exp2(-float(M_LOG2E) * x)); });
  }
}

// Everything before the norm.
template <bool Fp8, int Size>
DEVICE void evaluate(Strip<Size> &strip, const Rowwise &args, int64_t row) {
#pragma unroll
  for (int i = 0; i < kPieces * Size; ++i) strip.values[i / Size][i % Size] = 0;
  if (!strip.has(0)) return;
#pragma unroll 1
  for (const Term &term : args.terms)
    if (term.data) merge_term(strip, term, row, args.term_stride, Sum());
  if (Fp8 && args.of_x.rows)
    strip.merge(args.of_x.columns,
                [of_row = args.of_x.rows[row]](float x, float of_column) { return x * of_column * of_row; });
  if (args.bias) strip.merge(args.bias, Sum());
  activate(strip, args.activation);
  if (args.gate.data) merge_term(strip, args.gate, row, args.term_stride, Product());
}

template <int Size>
DEVICE void store(const Strip<Size> &strip, const Output &output, int64_t offset) {
  switch (output.dtype) {
    case BD_F16: return strip.store(static_cast<half *>(output.data) + offset);
    case BD_BF16: return strip.store(static_cast<nv_bfloat16 *>(output.data) + offset);
    default: return strip.store(static_cast<float *>(output.data) + offset);
  }
}

template <int Size>
DEVICE void store_bytes(const Strip<Size> &strip, uint8_t *row, float factor) {
#pragma unroll
  for (int p = 0; p < kPieces; ++p) {
    if (!strip.has(p)) continue;
    const auto four = [&](const float *x) {
      return __nv_fp8x4_e4m3(float4{x[0] * factor, x[1] * factor, x[2] * factor, x[3] * factor}).__x;
    };
    if constexpr (Size == 1)
      row[strip.column(p)] = __nv_fp8_e4m3(strip.values[p][0] * factor).__x;
    else
      *reinterpret_cast<uint2 *>(row + strip.column(p)) = {four(strip.values[p]), four(strip.values[p] + 4)};
  }
}

// Gives the row of the thread's team. A team with no row still takes part in the reductions.
template <int Size>
DEVICE int64_t take_row(Strip<Size> &strip, const Rowwise &args) {
  const int64_t row = (int64_t(blockIdx.x) * kThreads + threadIdx.x) >> args.team_bits;
  strip.step = Size << args.team_bits;
  strip.end = row < args.rows ? args.width : 0;
  return row;
}

template <int Size, bool Fp8>
__global__ void __launch_bounds__(kThreads, Fp8 ? 4 : 5)
    rowwise(const Rowwise __grid_constant__ args, Previous previous) {
  previous.await();
  const int team = 1 << args.team_bits, member = threadIdx.x & (team - 1), span = team * kPieces * Size;
  Strip<Size> strip;
  const int64_t row = take_row(strip, args);

  enum { kMean, kVariance, kResult, kBytes };
  const int first_pass = !args.norm ? kResult : args.rms ? kVariance : kMean;
  const Quantised &quantised = args.quantised;
  const bool quantises = Fp8 && quantised.bytes;
  float mean = 0, scale = 1, peak = BD_E4M3_LEAST_PEAK;
#pragma unroll 1
  for (int pass = first_pass; pass <= (quantises ? kBytes : kResult); ++pass) {
    float total = 0;
#pragma unroll 1
    for (int start = 0; start < args.width; start += span) {
      strip.first = start + member * Size;
      if (pass == first_pass || args.width > span) evaluate<Fp8>(strip, args, row);
      if (pass == kMean) strip.each([&](float x) { total += x; });
      if (pass == kVariance) strip.each([&](float x) { total += (x - mean) * (x - mean); });
      if (pass < kResult) continue;
      if (pass == kResult && args.sum.data) store(strip, args.sum, row * args.width);
      if (pass == kResult || args.width > span) {
        if (args.norm) strip.each([&](float &x) { x = (x - mean) * scale; });
        if (args.gamma) strip.merge(args.gamma, Product());
        if (args.beta) strip.merge(args.beta, Sum());
      }
      if (quantises && pass == kBytes) {
        store_bytes(strip, quantised.bytes + row * quantised.stride, BD_E4M3_LARGEST / peak);
        continue;
      }
      if (quantises) strip.each([&](float x) { peak = fmaxf(peak, fabsf(x)); });  // A NaN lives on in its byte.
#pragma unroll 1
      for (const Output &output : args.outputs)
        if (output.data) store(strip, output, row * args.width);
    }
    if (pass == kMean) mean = across_team(total, Sum(), team) / args.width;
    if (pass == kVariance) scale = 1 / sqrtf(across_team(total, Sum(), team) / args.width + args.epsilon);
    if (quantises && pass == kResult) peak = across_team(peak, Largest(), team);
  }
  if (!quantises || row >= args.rows) return;
  if (member == 0) quantised.scales[row] = peak / BD_E4M3_LARGEST;
  for (int spare = args.width + member; spare < quantised.stride; spare += team)
    quantised.bytes[row * quantised.stride + spare] = 0;
}

template <int Size>
__global__ void __launch_bounds__(kThreads, 5) softmax(const Rowwise __grid_constant__ args, Previous previous) {
  previous.await();
  const int team = 1 << args.team_bits, member = threadIdx.x & (team - 1), span = team * kPieces * Size;
  Strip<Size> strip = {};
  const int64_t row = take_row(strip, args);

  enum { kLargest, kTotal, kResult };
  float largest = -FLT_MAX, total = 0;  // Finite, since a whole row may be -infinity.
#pragma unroll 1
  for (int pass = kLargest; pass <= kResult; ++pass) {
#pragma unroll 1
    for (int start = 0; start < args.width; start += span) {
      strip.first = start + member * Size;
      const bool reads = pass == kLargest || args.width > span;
      if (reads) merge_term(strip, args.terms[0], row, args.width, [](float, float x) { return x; });
      if (pass == kLargest) strip.each([&](float x) { largest = fmaxf(largest, x); });
      if (pass == kTotal || (pass == kResult && reads))
        strip.each([&](float &x) { x = fast_exp2((x - largest) * float(M_LOG2E)); });
      if (pass == kTotal) strip.each([&](float x) { total += x; });
      if (pass != kResult) continue;
      const float scale = total == 0 ? 0 : 1 / total;
      strip.each([&](float &x) { x *= scale; });
      store(strip, args.outputs[0], row * args.width);
    }
    if (pass == kLargest) largest = across_team(largest, Largest(), team);
    if (pass == kTotal) total = across_team(total, Sum(), team);
  }
}

bd_status queue(bd_cuda *cuda, const bd_call *call, int64_t term_stride, bd_cuda_scales of_x) {
  Rowwise args = {};
  args.of_x = of_x;
  args.rows = bd_row_count(call->out);
  args.width = bd_row_width(call->out);
  args.term_stride = term_stride;
  args.activation = call->attributes.activation;
  args.norm = call->op == BD_OP_LAYER_NORM;
  args.rms = call->attributes.rms;
  args.epsilon = call->attributes.epsilon;

  PieceSize size(args.width);
  for (int t = 0; t < BD_TERMS; ++t) {
    const bd_tensor &term = call->in[bd_terms[t]], &rows = call->in[bd_term_rows[t]];
    args.terms[t] = {size.admit(term), nullptr, 0, args.rows, term.dtype};
    if (bd_present(&rows))
      args.terms[t] = {size.admit(term), static_cast<int32_t *>(rows.data), term.origin[0], term.shape[0], term.dtype};
  }
  if (call->op == BD_OP_GATE) {
    args.gate = args.terms[0];
    args.gate.data = static_cast<const char *>(args.gate.data) + args.width * bd_dtype_size(args.gate.dtype);
  }
  for (int o = 0; o < BD_ROW_WISE_OUTPUTS; ++o) {
    const bd_tensor &out = call->out[o];
    if (out.dtype == BD_E4M3)
      args.quantised = {size.admit<uint8_t>(out), bd_e4m3_scales(&out), int(bd_e4m3_stride(args.width))};
    else
      args.outputs[o] = {size.admit(out), out.dtype};
  }
  if (args.norm && call->attributes.keeps_sum) args.sum = args.outputs[1], args.outputs[1] = {};
  args.bias = size.admit<float>(call->in[BD_BIAS]);
  args.gamma = size.admit<float>(call->in[BD_GAMMA]);
  args.beta = size.admit<float>(call->in[BD_BETA]);

  args.team_bits = size.team_bits(kPieces, kThreads);
  const Grid grid = {dim3(bd_ceil_div(args.rows << args.team_bits, kThreads)), kThreads};
  if (call->op == BD_OP_SOFTMAX)
    return launch(cuda, "start a softmax", size.wide() ? softmax<kWidePiece> : softmax<1>, grid, args);
  auto *kernel = size.wide() ? rowwise<kWidePiece, false> : rowwise<1, false>;
  if (args.quantised.bytes || of_x.rows) kernel = size.wide() ? rowwise<kWidePiece, true> : rowwise<1, true>;
  return launch(cuda, "start a row-wise kernel", kernel, grid, args);
}

}  // namespace

bd_status bd_cuda_rowwise(bd_cuda *cuda, const bd_call *call) {
  return queue(cuda, call, bd_row_width(call->op == BD_OP_GATE ? &call->in[BD_X] : call->out), {});
}

bd_status bd_cuda_finish_product(bd_cuda *cuda, const bd_call *call, bd_cuda_scales of_x) {
  return queue(cuda, call, bd_row_width(&call->in[BD_X]), of_x);
}
