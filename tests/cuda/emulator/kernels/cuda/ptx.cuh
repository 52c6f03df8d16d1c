// Found before the real ptx.cuh. It gives CUDA's keywords a meaning in C++, and spells out what each instruction does.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "tests/cuda/emulator/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __global__
#define __grid_constant__ &
#define __launch_bounds__(...)
#define __shared__ static  // Outside clusters, one block runs at a time.
#define DEVICE inline
// CUDA knows the size of a kernel's arguments from its code. Here it comes from the variable in launch().
#define cudaLaunchKernelExC(config, kernel, addresses) launch_kernel(config, kernel, addresses, sizeof arguments)

using std::max;
using std::min;
template <class T>
constexpr bool kIsHalf = std::is_same_v<T, half>;
constexpr unsigned kAllLanes = 0xffffffff;

inline int lane_id() { return threadIdx.x % 32; }
inline void __syncwarp() { wait_for_warp(); }
inline void __syncthreads() { wait_for_block(); }
inline bool __any_sync(unsigned /*lanes*/, bool value) { return memchr(exchange(value), true, 32); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }

template <class V>
V __shfl_xor_sync(unsigned /*lanes*/, V value, int mask) {
  return exchange(value)[lane_id() ^ mask];
}

template <class V>
V __ldg(const V *from) {
  return *from;
}

template <class V>
V __ldcg(const V *from) {
  return *from;
}

inline float __saturatef(float x) { return x > 0 ? min(x, 1.0F) : 0; }
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

inline void atomicMax(unsigned *at, unsigned value) { *at = max(*at, value); }
inline int from_lane(int value, int lane) { return exchange(value)[lane]; }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_tanh(float x) { return tanhf(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline uint32_t dynamic_shared() { return kSharedBase; }

template <class V>
V &in_shared(uint32_t address) {
  auto &shared_memory = this_thread->block->shared_memory;
  RULE(address % alignof(V) == 0 && address >= kSharedBase && address + sizeof(V) <= shared_memory.size(),
       "an access to shared memory is aligned and in bounds");
  return reinterpret_cast<V &>(shared_memory[address]);
}

// The target holds NaN until the copy is waited for.
inline void copy_or_zero_async(uint32_t to, const void *from, bool zero) {
  memset(&in_shared<uint4>(to), -1, sizeof(uint4));
  this_thread->copies.emplace_back(to, zero ? nullptr : from);
}

inline void wait_for_copies() {
  for (auto [to, from] : this_thread->copies) in_shared<uint4>(to) = from ? *static_cast<const uint4 *>(from) : uint4{};
  this_thread->copies.clear();
}

// Memory stays out of reach until the whole of the first block, or cluster, has come here.
inline void wait_for_previous_grid() {
  if (!previous_grid_is_running()) return;
  wait_for_cluster();
  finish_previous_grid();
}

inline void let_next_grid_start() {}

template <class T>
uint32_t pack(float low, float high) {
  const T pair[2] = {T(low), T(high)};
  uint32_t bits;
  memcpy(&bits, pair, sizeof bits);
  return bits;
}

template <class T>
float unpack(uint32_t pair, int which) {
  return reinterpret_cast<const T *>(&pair)[which];
}

inline void load_matrices(uint32_t (&m)[4], uint32_t row) {
  RULE(row % 16 == 0, "a row of ldmatrix is aligned");
  const uint32_t *rows = exchange(row);
  for (int i = 0; i < 4; ++i) m[i] = in_shared<uint32_t>(rows[8 * i + lane_id() / 4] + lane_id() % 4 * 4);
}

inline void load_matrices_transposed(uint32_t (&m)[4], uint32_t row) {
  RULE(row % 16 == 0, "a row of ldmatrix is aligned");
  const uint32_t *rows = exchange(row) + lane_id() % 4 * 2;
  const auto element = [&](int at) -> uint32_t { return in_shared<uint16_t>(rows[at] + lane_id() / 4 * 2); };
  for (int i = 0; i < 4; ++i) m[i] = element(8 * i) | element(8 * i + 1) << 16;
}

// The whole warp's registers of an operand, as floats: [lane][2 * register + half].
template <class T, int Registers>
const auto *fragments(const uint32_t (&registers)[Registers]) {
  std::array<float, 2 * Registers> mine;
  for (int i = 0; i < 2 * Registers; ++i) mine[i] = unpack<T>(registers[i / 2], i % 2);
  return exchange(mine);
}

// The rows of a 16x16 left operand that a lane's results need: lane / 4, and the one 8 below.
struct LeftRows {
  float values[2][16];

  template <class At>
  explicit LeftRows(At at) {
    for (int i = 0; i < 32; ++i) values[i / 16][i % 16] = at(lane_id() / 4 + i / 16 * 8, i % 16);
  }

  // c += these rows * right(k, column), for the lane's four elements of a 16x8 block
  template <class Right>
  void multiply(float (&c)[4], Right right) const {
    for (int e = 0; e < 2; ++e) {
      for (int k = 0; k < 16; ++k) {
        const float factor = right(k, lane_id() % 4 * 2 + e);
        c[e] += values[0][k] * factor;
        c[2 + e] += values[1][k] * factor;
      }
    }
  }
};

template <class T>
LeftRows left_from_registers(const uint32_t (&a)[4]) {
  const auto *lanes = fragments<T>(a);
  return LeftRows([=](int row, int k) { return lanes[row % 8 * 4 + k % 8 / 2][(row / 8 + k / 8 * 2) * 2 + k % 2]; });
}

template <class T>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  const LeftRows left = left_from_registers<T>(a);
  const auto *lanes = fragments<T>({b0, b1});
  left.multiply(c, [=](int k, int column) { return lanes[column * 4 + k % 8 / 2][k / 8 * 2 + k % 2]; });
}
