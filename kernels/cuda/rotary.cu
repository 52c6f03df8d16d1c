// ROTARY. A team of threads takes one head of one token, and each thread the same columns of both its halves.
// Memory traffic sets the time, so accesses are of 16 bytes where half a head is a multiple of 8 values.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/piece.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int kThreads = 256;

struct Rotary {
  const void *x;                         // [tokens, heads, 2, half_size]
  void *out;                             // the same
  const int32_t *positions;              // [tokens]
  const float *turns;                    // [positions, 2, half_size]
  const float *query_gamma, *key_gamma;  // NULL or [2, half_size]
  int64_t tokens;
  int heads, first_key, first_value;  // all three count heads
  int half_size, team_bits;
  float epsilon;
};

// The same columns of both halves of a head.
template <class T, int Size>
struct Halves {
  Piece<T, Size> low, high;

  DEVICE Halves(const T *at, int half_size)
      : low(*reinterpret_cast<const Piece<T, Size> *>(at)),
        high(*reinterpret_cast<const Piece<T, Size> *>(at + half_size)) {}

  DEVICE void store(T *at, int half_size) const {
    *reinterpret_cast<Piece<T, Size> *>(at) = low;
    *reinterpret_cast<Piece<T, Size> *>(at + half_size) = high;
  }
};

template <class T, int Size>
DEVICE void turn(Halves<T, Size> &head, const float *turns, const float *gamma, float scale, int half_size) {
  float a[Size], b[Size];
#pragma unroll
  for (int i = 0; i < Size; ++i) a[i] = head.low.get(i), b[i] = head.high.get(i);
  if (gamma) {
    const Halves<float, Size> factors(gamma, half_size);
#pragma unroll
    for (int i = 0; i < Size; ++i) a[i] *= scale * factors.low.get(i), b[i] *= scale * factors.high.get(i);
  }
  const Halves<float, Size> angles(turns, half_size);
#pragma unroll
  for (int i = 0; i < Size; ++i) {
    const float cosine = angles.low.get(i), sine = angles.high.get(i), turned = a[i] * cosine - b[i] * sine;
    b[i] = b[i] * cosine + a[i] * sine;
    a[i] = turned;
  }
  head.low.set(a);
  head.high.set(b);
}

template <class T, int Size>
__global__ void __launch_bounds__(kThreads) rotary(const Rotary __grid_constant__ args, Previous previous) {
  previous.await();
  const int team = 1 << args.team_bits, first = (threadIdx.x & (team - 1)) * Size;
  const int64_t index = (int64_t(blockIdx.x) * kThreads + threadIdx.x) >> args.team_bits, token = index / args.heads;
  const int head = index % args.heads, half_size = args.half_size;
  const int end = token < args.tokens ? half_size : 0;  // A team with no head still takes part in the reduction.
  const T *x = static_cast<const T *>(args.x) + index * 2 * half_size;

  float scale = 1;
  if (args.query_gamma) {
    float squares = 0;
    for (int column = first; column < end; column += team * Size) {
      const Halves<T, Size> values(x + column, half_size);
#pragma unroll
      for (int i = 0; i < Size; ++i)
        squares += values.low.get(i) * values.low.get(i) + values.high.get(i) * values.high.get(i);
    }
    scale = 1 / sqrtf(across_lanes(squares, Sum(), team) / (2 * half_size) + args.epsilon);
  }

  const float *gamma = head < args.first_key ? args.query_gamma : args.key_gamma;
  for (int column = first; column < end; column += team * Size) {
    Halves<T, Size> values(x + column, half_size);
    if (head < args.first_value)
      turn(values, args.turns + int64_t(args.positions[token]) * 2 * half_size + column,
           gamma ? gamma + column : nullptr, scale, half_size);
    values.store(static_cast<T *>(args.out) + index * 2 * half_size + column, half_size);
  }
}

}  // namespace

bd_status bd_cuda_rotary(bd_cuda *cuda, const bd_call *call) {
  const bd_tensor &x = call->in[BD_X];
  Rotary args = {};
  args.tokens = bd_row_count(&x);
  args.heads = bd_row_width(&x) / call->attributes.head_size;
  const int key_heads = args.heads / (call->attributes.group + 2);
  args.first_key = args.heads - 2 * key_heads;
  args.first_value = args.heads - key_heads;
  args.half_size = call->attributes.head_size / 2;
  args.epsilon = call->attributes.epsilon;

  PieceSize size(args.half_size);
  args.x = size.admit(x);
  args.out = size.admit(call->out[0]);
  args.positions = static_cast<int32_t *>(call->in[BD_POSITIONS].data);
  args.turns = size.admit<float>(call->in[BD_ANGLES]);
  args.query_gamma = size.admit<float>(call->in[BD_GAMMA]);
  args.key_gamma = size.admit<float>(call->in[BD_BETA]);
  args.team_bits = size.team_bits(1, 32);

  const Grid grid = {dim3(bd_ceil_div(args.tokens * args.heads << args.team_bits, kThreads)), kThreads};
  return with_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    return launch(cuda, "start a rotation", size.wide() ? rotary<T, kWidePiece> : rotary<T, 1>, grid, args);
  });
}
