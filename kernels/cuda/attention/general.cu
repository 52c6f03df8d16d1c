// Attention in fp32 arithmetic, for any type and head size.
//
// A block takes one tile of the work list for one head, and each warp four of its queries. The keys within the tile's
// reach come 32 at a time: a lane scores one key, and then sums the values of its own columns under a running
// softmax. Beyond 128 columns a head takes several blocks, each of which computes the scores again.
#include <cfloat>

#include "kernels/cuda/attention/arguments.cuh"
#include "kernels/cuda/attention/e4m3_output.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int kQueries = BD_ATTENTION_TILE_ROWS, kWarps = 4, kOwnQueries = kQueries / kWarps;
constexpr int kOwnColumns = 4, kColumns = 32 * kOwnColumns;

// The queries, keys or values of one head of one sequence. Outside them, it reads zeros.
template <class T>
struct Head {
  const T *data;
  int64_t stride;
  int rows, columns;

  DEVICE float at(int row, int column) const {
    return row < rows && column < columns ? float(data[row * stride + column]) : 0;
  }
};

// The products of the warp's queries with key first_key + lane, through shared memory 32 columns at a time.
template <class T>
DEVICE void score(float (&scores)[kOwnQueries], const Head<T> &queries, int first_query, const Head<T> &keys,
                  int first_key) {
  __shared__ float query_tile[kQueries][32], key_tile[32][33];  // The odd row puts each lane's key in its own bank.
  const int warp = threadIdx.x / 32, lane = lane_id();
  for (int first = 0; first < keys.columns; first += 32) {
    __syncthreads();
    for (int q = warp; q < kQueries; q += kWarps) query_tile[q][lane] = queries.at(first_query + q, first + lane);
    for (int k = warp; k < 32; k += kWarps) key_tile[k][lane] = keys.at(first_key + k, first + lane);
    __syncthreads();
#pragma unroll
    for (int c = 0; c < 32; ++c) {
#pragma unroll
      for (int q = 0; q < kOwnQueries; ++q) scores[q] += query_tile[warp * kOwnQueries + q][c] * key_tile[lane][c];
    }
  }
}

// `mask` is that of the sequence and head.
DEVICE float logit_of(const AttentionArguments &args, const float *mask, float score, int query, int key, int length) {
  if (query >= length || key >= length || !args.reaches(key - query)) return -INFINITY;
  return score * args.score_scale + (args.bias ? args.bias_by_distance(blockIdx.y)[key - query] : 0) +
         (mask ? mask[query * args.mask_strides[2] + key] : 0);
}

template <class T>
__global__ void __launch_bounds__(32 * kWarps, 5)
    general_attention(const AttentionArguments __grid_constant__ args, Previous previous) {
  previous.await();
  const bd_attention_tile job = args.items[blockIdx.x / BD_ATTENTION_SLOTS].tiles[blockIdx.x % BD_ATTENTION_SLOTS];
  if (job.first_query >= job.length) return;
  const int warp = threadIdx.x / 32, lane = lane_id(), first_column = blockIdx.z * kColumns + lane;
  const int64_t width = args.heads * args.head_size, head_start = blockIdx.y * args.head_size;
  const int64_t query_start = args.interleaved ? 3 * head_start : head_start;
  const int64_t key_start =
      args.interleaved ? query_start + args.head_size : width + blockIdx.y / args.group * args.head_size;
  const int64_t value_start = key_start + (args.interleaved ? args.head_size : args.key_width);
  const float *mask = args.mask ? args.mask_of(job, blockIdx.y) : nullptr;
  const auto head_at = [&](int64_t column) {
    const T *first = static_cast<const T *>(args.qkv) + int64_t(job.first_token) * args.stride + column;
    return Head<T>{first, args.stride, job.length, args.head_size};
  };
  const Head<T> queries = head_at(query_start), keys = head_at(key_start), values = head_at(value_start);
  const int own_query = job.first_query + warp * kOwnQueries;
  const int end_key = args.end_of_reach(job.first_query, kQueries, job.length);

  __shared__ float weights[kWarps][32][kOwnQueries];
  float shift[kOwnQueries], lane_total[kOwnQueries] = {}, out[kOwnQueries][kOwnColumns] = {};
  for (float &value : shift) value = -FLT_MAX;  // Finite, since a step may hold no key that a query reaches.
  for (int first_key = args.start_of_reach(job.first_query); first_key < end_key; first_key += 32) {
    float scores[kOwnQueries] = {};
    score(scores, queries, job.first_query, keys, first_key);
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      const float logit = logit_of(args, mask, scores[q], own_query + q, first_key + lane, job.length);
      const float raised = fmaxf(shift[q], across_lanes(logit, Largest()));
      const float factor = expf(shift[q] - raised), weight = expf(logit - raised);
      shift[q] = raised;
      lane_total[q] = lane_total[q] * factor + weight;
      weights[warp][lane][q] = weight;
      for (float &value : out[q]) value *= factor;
    }
    __syncwarp();
    const int key_count = min(32, end_key - first_key);
#pragma unroll
    for (int c = 0; c < kOwnColumns; ++c) {
      if (first_column + 32 * c >= args.head_size) continue;
#pragma unroll 4
      for (int k = 0; k < key_count; ++k) {
        const float value = values.at(first_key + k, first_column + 32 * c);
#pragma unroll
        for (int q = 0; q < kOwnQueries; ++q) out[q][c] += weights[warp][k][q] * value;
      }
    }
  }

#pragma unroll
  for (int q = 0; q < kOwnQueries; ++q) {
    const float total = across_lanes(lane_total[q], Sum());
    const int query = own_query + q;
    const int64_t row = (job.first_token + query) * width + head_start;
#pragma unroll
    for (int c = 0; c < kOwnColumns; ++c)
      if (query < job.length && first_column + 32 * c < args.head_size)
        store_value<T>(args, row + first_column + 32 * c, total == 0 ? 0 : out[q][c] / total);
  }
}

}  // namespace

bd_status bd_cuda_general_attention(bd_cuda *cuda, const bd_call *call) {
  const AttentionArguments args = attention_arguments(cuda, call);
  const dim3 blocks(args.item_count * BD_ATTENTION_SLOTS, args.heads, bd_ceil_div(args.head_size, kColumns));
  return with_type(call->in[BD_X].dtype, [&](auto type) {
    return launch(cuda, "start attention", general_attention<decltype(type)>, {blocks, 32 * kWarps}, args);
  });
}
