// oneDNN is fast only on row counts that it has compiled for, so a product runs as a few blocks of fixed sizes.
#include "kernels/cpu/onednn.h"

#include <omp.h>

#include <algorithm>
#include <dnnl.hpp>
#include <memory>
#include <unordered_map>
#include <vector>

namespace {

using dnnl::memory;

constexpr int64_t kMostRows = 1024;

// oneDNN deals its work to a team of the size that it planned for, and leaves undone that of any thread that is
// missing. While this lives, OpenMP's settings promise no more threads than a parallel region will get.
class ExactTeam {
 public:
  ExactTeam() {
    omp_set_dynamic(0);
    omp_set_num_threads(size);
  }
  ~ExactTeam() {
    omp_set_num_threads(wanted);
    omp_set_dynamic(was_dynamic);
  }
  ExactTeam(const ExactTeam &) = delete;
  ExactTeam &operator=(const ExactTeam &) = delete;

  const int wanted = omp_get_max_threads(), was_dynamic = omp_get_dynamic();
  const int size = omp_in_parallel() || !omp_get_max_active_levels() ? 1 : std::min(wanted, omp_get_thread_limit());
};

struct Block {
  int64_t rows;
  dnnl::matmul product;
  std::unordered_map<int, memory> operands;
};

struct Linear {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  memory::desc packed;
  int64_t most_rows = 0;
  std::unordered_map<int, std::vector<Block>> blocks;  // by the size of the team, largest first
};

memory::desc describe(int64_t rows, int64_t columns, bd_dtype dtype,
                      memory::format_tag layout = memory::format_tag::ab) {
  return {{rows, columns}, dtype == BD_BF16 ? memory::data_type::bf16 : memory::data_type::f32, layout};
}

memory::desc describe_weight(const bd_call *call, memory::format_tag layout) {
  const bd_tensor &weight = call->in[BD_WEIGHT];
  return describe(weight.shape[1], weight.shape[0], weight.dtype, layout);
}

dnnl::algorithm algorithm_of(bd_activation activation) {
  switch (activation) {
    case BD_GELU: return dnnl::algorithm::eltwise_gelu_erf;
    case BD_GELU_TANH: return dnnl::algorithm::eltwise_gelu_tanh;
    case BD_RELU: return dnnl::algorithm::eltwise_relu;
    case BD_SILU: return dnnl::algorithm::eltwise_swish;
    default: return dnnl::algorithm::eltwise_tanh;
  }
}

dnnl::matmul::primitive_desc choose(const Linear &linear, const bd_call *call, int64_t rows,
                                    dnnl::scratchpad_mode scratch) {
  const bd_tensor &in = call->in[BD_X], &result = call->out[0];
  const memory::desc x = describe(rows, in.shape[1], in.dtype), out = describe(rows, result.shape[1], result.dtype);
  const memory::desc bias = bd_present(&call->in[BD_BIAS]) ? describe(1, result.shape[1], BD_F32) : memory::desc();
  const bd_activation activation = call->attributes.activation;
  dnnl::post_ops epilogue;
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(scratch);
#if DNNL_VERSION_MAJOR >= 3
  if (activation != BD_IDENTITY) epilogue.append_eltwise(algorithm_of(activation), activation == BD_SILU, 0);
  attributes.set_post_ops(epilogue);
  return {linear.engine, x, linear.packed, bias, out, attributes};
#else
  if (activation != BD_IDENTITY) epilogue.append_eltwise(1, algorithm_of(activation), activation == BD_SILU, 0);
  attributes.set_post_ops(epilogue);
  return {dnnl::matmul::desc(x, linear.packed, bias, out), attributes, linear.engine};
#endif
}

template <class Work>
bd_status guarded(const Work &work) {
  try {
    const ExactTeam team;
    work(team.size);
    return BD_OK;
  } catch (const std::exception &error) {
    return bd_fail(BD_ERR_DEVICE, "oneDNN: %s", error.what());
  }
}

// Gives the bytes of workspace that the blocks need.
size_t plan(Linear &linear, const bd_call *call, int team, dnnl::scratchpad_mode scratch) {
  size_t workspace_bytes = 0;
  std::vector<Block> blocks;
  for (int64_t rows = kMostRows; rows >= BD_ROW_MULTIPLE; rows /= 2) {
    if (rows > linear.most_rows) continue;
    const dnnl::matmul::primitive_desc chosen = choose(linear, call, rows, scratch);
    linear.packed = chosen.weights_desc();  // The largest block picks the layout for all.
    Block block{rows, dnnl::matmul(chosen), {}};
    for (const int operand : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      const memory::desc layout = chosen.query_md(dnnl::query::exec_arg_md, operand);
      if (layout.get_size()) block.operands[operand] = memory(layout, linear.engine, DNNL_MEMORY_NONE);
    }
    blocks.push_back(block);
    workspace_bytes = std::max(workspace_bytes, chosen.scratchpad_desc().get_size());
  }
  linear.blocks[team] = std::move(blocks);
  return workspace_bytes;
}

bd_status prepare(bd_backend *, bd_call *call) {
  return guarded([call](int team) {
    auto *linear = new Linear;
    call->state = linear;
    linear->packed = describe_weight(call, memory::format_tag::any);
    linear->most_rows = bd_round_up(call->out[0].shape[0], BD_ROW_MULTIPLE);
    call->workspace_bytes = plan(*linear, call, team, dnnl::scratchpad_mode::user);
    call->packed_bytes = linear->packed.get_size();
  });
}

bd_status pack(bd_backend *, const bd_call *call, const void *weight) {
  return guarded([&](int) {
    Linear &linear = *static_cast<Linear *>(call->state);
    memory from(describe_weight(call, memory::format_tag::ba), linear.engine, const_cast<void *>(weight));
    memory to(linear.packed, linear.engine, call->in[BD_WEIGHT].data);
    dnnl::reorder(from, to).execute(linear.stream, from, to);
    linear.stream.wait();
  });
}

void *row_of(const bd_tensor &matrix, int64_t row) {
  return static_cast<char *>(matrix.data) + row * matrix.shape[1] * bd_dtype_size(matrix.dtype);
}

void *data_of(const bd_call *call, int operand, int64_t first_row) {
  switch (operand) {
    case DNNL_ARG_SRC: return row_of(call->in[BD_X], first_row);
    case DNNL_ARG_DST: return row_of(call->out[0], first_row);
    case DNNL_ARG_WEIGHTS: return call->in[BD_WEIGHT].data;
    case DNNL_ARG_BIAS: return call->in[BD_BIAS].data;
    default: return call->workspace;
  }
}

bd_status run(bd_backend *, const bd_call *call) {
  return guarded([call](int team) {
    Linear &linear = *static_cast<Linear *>(call->state);
    const int64_t rows = bd_round_up(call->out[0].shape[0], BD_ROW_MULTIPLE);
    // A library's caller may compile outside a parallel region of its own and run within one, or the reverse.
    if (!linear.blocks.count(team)) plan(linear, call, team, dnnl::scratchpad_mode::library);
    int64_t row = 0;
    for (Block &block : linear.blocks[team]) {
      for (; rows - row >= block.rows; row += block.rows) {
        for (auto &[operand, bound] : block.operands) bound.set_data_handle(data_of(call, operand, row));
        block.product.execute(linear.stream, block.operands);
      }
    }
    linear.stream.wait();
  });
}

void release(bd_backend *, void *state) { delete static_cast<Linear *>(state); }

}  // namespace

const bd_kernel bd_onednn_linear = {nullptr, prepare, pack, run, release};

bool bd_onednn_has_amx(void) {
  const auto amx = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_amx);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & amx) == amx;
}
