// The arithmetic of the epilogues, on one lane's share of a 16 x 16 patch.
#pragma once

#include "base/e4m3.h"
#include "kernels/cuda/hopper/layout.cuh"

namespace hopper {

// Callers get h, which is x / 2, for free by halving their constants. It is shorter than rowwise.cu's activations:
// beside wgmma, an epilogue issues at best every third cycle.
DEVICE float activation_of_twice(float h, Activation f) {
  const float square = h * h;
  // Saturation is free, and keeps a negative c2 from turning the polynomial round at large h.
  return fmaf(h, fast_tanh(h * fmaf(square, __saturatef(fmaf(square, f.c2, f.c1)), f.c0)), h);
}

DEVICE uint32_t both_halves(float value) { return __half_as_ushort(half(value)) * 0x10001U; }

// For results in e4m3: half the instructions, and an error of 1.2e-3 that their rounding hides.
DEVICE uint32_t half2_gelu_of_twice(uint32_t h) {
  const uint32_t polynomial = half2_fma(half2_multiply(h, h), both_halves(0.2776F), both_halves(1.6003F));
  return half2_fma(h, half2_tanh(half2_multiply(h, polynomial)), h);
}

// Whether e4m3 would clip a value in one of this lane's two rows.
template <int Count>
DEVICE bool saturates(const Patch<half> (&patches)[Count], int row) {
  uint32_t peaks = patches[0].pairs[row];
#pragma unroll
  for (int i = 1; i < 2 * Count; ++i) peaks = half2_larger_magnitude(peaks, patches[i / 2].pairs[i % 2 * 2 + row]);
  return fmaxf(fabsf(unpack<half>(peaks, 0)), fabsf(unpack<half>(peaks, 1))) > BD_E4M3_LARGEST;
}

DEVICE float2 columns_of(float4 entry, int pair) {
  return pair < 2 ? float2{entry.x, entry.y} : float2{entry.z, entry.w};
}

// A lane's sums in one patch, with the constants of their columns.
template <class V>
struct PatchSums {
  const float (*blocks)[4];  // two of the accumulator
  const float4 biases, gammas, scales;

  DEVICE PatchSums(const float (*blocks)[4], const typename V::Constants &constants, int entry)
      : blocks(blocks),
        biases(constants.bias[entry]),
        gammas(V::kHasMoments ? constants.gamma[entry] : float4{}),
        scales(V::kScaled ? constants.scale[entry] : float4{1, 1, 1, 1}) {}

  DEVICE float2 bare(int pair, int patches_on = 0) const {
    const float *sums = blocks[2 * patches_on + pair / 2] + pair % 2 * 2;
    return {sums[0], sums[1]};
  }
  DEVICE float2 scaled(int pair) const {
    const float2 sums = bare(pair), scale = columns_of(scales, pair);
    return {sums.x * scale.x, sums.y * scale.y};
  }
  DEVICE float2 bias(int pair) const { return columns_of(biases, pair); }
  DEVICE float2 gamma(int pair) const { return columns_of(gammas, pair); }
};

template <class V, class T = typename V::Output>
DEVICE Patch<T> scale_and_activate(const PatchSums<V> &sums, const float2 (&rows)[2]) {
  Patch<T> result;
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const float2 product = sums.scaled(pair), bias = sums.bias(pair);
    const float row_scale = rows[pair % 2].x;
    float2 y = {fmaf(product.x, row_scale, bias.x), fmaf(product.y, row_scale, bias.y)};
    if (V::kGelu && !V::kScaled) y = {activation_of_twice(y.x, erf_gelu()), activation_of_twice(y.y, erf_gelu())};
    result.pairs[pair] = pack<T>(y.x, y.y);
    if (V::kGelu && V::kScaled) result.pairs[pair] = half2_gelu_of_twice(result.pairs[pair]);
  }
  return result;
}

template <class V, class T = typename V::Output>
DEVICE Patch<T> gate(const PatchSums<V> &sums, Activation f) {
  Patch<T> result;
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const float2 left = sums.bare(pair), right = sums.bare(pair, V::kOutColumns / kPatchColumns);
    result.pairs[pair] =
        pack<T>(activation_of_twice(left.x / 2, f) * right.x, activation_of_twice(left.y / 2, f) * right.y);
  }
  return result;
}

template <class V>
DEVICE Patch<float> add_residual(const PatchSums<V> &sums, Patch<float> residual) {
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    residual.pairs[pair].x += sums.bare(pair).x + sums.bias(pair).x;
    residual.pairs[pair].y += sums.bare(pair).y + sums.bias(pair).y;
  }
  return residual;
}

template <class V>
DEVICE Patch<half> add_normed_residual(const PatchSums<V> &sums, const float2 (&rows)[2], Patch<half> residual,
                                       float2 (&moments)[2]) {
  Patch<half> result;
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const float2 product = sums.scaled(pair), bias = sums.bias(pair), gamma = sums.gamma(pair);
    const float2 raw = {unpack<half>(residual.pairs[pair], 0), unpack<half>(residual.pairs[pair], 1)};
    const auto [rstd, shift] = rows[pair % 2];
    const float2 y = {product.x + fmaf(fmaf(raw.x, rstd, shift), gamma.x, bias.x),
                      product.y + fmaf(fmaf(raw.y, rstd, shift), gamma.y, bias.y)};
    auto &[sum, squares] = moments[pair % 2];
    sum += y.x + y.y;
    squares = fmaf(y.x, y.x, fmaf(y.y, y.y, squares));
    result.pairs[pair] = pack<half>(y.x, y.y);
  }
  return result;
}

}  // namespace hopper
