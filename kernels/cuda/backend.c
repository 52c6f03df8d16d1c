/* The module's entry, and the table of its kernels. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/context.h"
#include "kernels/cuda/hopper/products.h"
#include "kernels/cuda/logits.h"
#include "kernels/cuda/module.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)0)
#define nvtxRangePop() ((void)0)
#endif

static bd_status attention(bd_cuda *cuda, const bd_call *call) {
  if (!bd_present(&call->in[BD_OFFSETS])) BD_CHECK(bd_cuda_list_even_work(cuda, call));
  return (bd_cuda_fits_packed_attention(call) ? bd_cuda_packed_attention : bd_cuda_general_attention)(cuda, call);
}

static bd_status linear(bd_cuda *cuda, const bd_call *call) {
  const bool on_hopper = !cuda->backend.takes_stand_ins && bd_hopper_takes(cuda, call);
  return (on_hopper ? bd_hopper_linear : bd_cuda_linear)(cuda, call);
}

static const struct {
  bd_status (*queue)(bd_cuda *cuda, const bd_call *call);
  bd_kernel kernel;
} kernels[BD_OP_COUNT] = {
    [BD_OP_GATHER] = {.queue = bd_cuda_rowwise},
    [BD_OP_ADD] = {.queue = bd_cuda_rowwise},
    [BD_OP_BIAS] = {.queue = bd_cuda_rowwise},
    [BD_OP_ACTIVATION] = {.queue = bd_cuda_rowwise},
    [BD_OP_CAST] = {.queue = bd_cuda_rowwise},
    [BD_OP_LAYER_NORM] = {.queue = bd_cuda_rowwise},
    [BD_OP_LINEAR] =
        {linear, {.accepts = bd_cuda_accepts_linear, .prepare = bd_cuda_prepare_linear, .pack = bd_cuda_pack_linear}},
    [BD_OP_GATE] = {.queue = bd_cuda_rowwise},
    [BD_OP_ROTARY] = {.queue = bd_cuda_rotary},
    [BD_OP_ATTENTION] = {attention, {.prepare = bd_cuda_prepare_attention}},
    [BD_OP_POOL] = {.queue = bd_cuda_pool},
    [BD_OP_NORMALIZE] = {.queue = bd_cuda_normalize},
    [BD_OP_TOP_K] = {bd_cuda_top_k, {.prepare = bd_cuda_prepare_logits}},
    [BD_OP_MERGE_TOP_K] = {.queue = bd_cuda_merge_top_k},
    [BD_OP_TERM_WEIGHTS] = {bd_cuda_term_weights, {.prepare = bd_cuda_prepare_logits}},
    [BD_OP_AFFINE] = {.queue = bd_cuda_affine},
    [BD_OP_MATMUL] = {.queue = bd_cuda_matmul},
    [BD_OP_SOFTMAX] = {.queue = bd_cuda_rowwise},
    [BD_OP_TRANSPOSE] = {.queue = bd_cuda_rearrange},
    [BD_OP_SLICE] = {.queue = bd_cuda_rearrange},
    [BD_OP_MOMENTS] = {bd_cuda_standardize, {.prepare = bd_cuda_prepare_standardize}},
    [BD_OP_STANDARDIZE] = {bd_cuda_standardize, {.prepare = bd_cuda_prepare_standardize}},
};

static bd_status run(bd_backend *backend, const bd_call *call) {
  bd_cuda *cuda = (bd_cuda *)backend;
  BD_CHECK(bd_use_gpu(&cuda->stream));
  nvtxRangePushA(call->name ? call->name : "kernel");
  const bd_status status = kernels[call->op].queue(cuda, call);
  nvtxRangePop();
  return status;
}

static bd_status connect_ranks(bd_backend *backend, const bd_group *group, bd_collectives **out) {
  bd_cuda *cuda = (bd_cuda *)backend;
  return bd_nccl_connect(&cuda->stream, &cuda->layout, group, out);
}

/* Leaves what is known about the card, and nothing on it. */
static void stop(bd_cuda *cuda) {
  if (!cuda->stream.handle) return;
  bd_cuda_free_work(cuda);
  bd_cuda_free_slabs(cuda);
  if (bd_stream_settles(&cuda->stream)) {
    bd_cuda_free_stopwatch(cuda);
    bd_cuda_stop_products(cuda);
    bd_stream_close(&cuda->stream);
  }
  cuda->stream = (bd_gpu_stream){.gpu = cuda->gpu.index};
  memset(&cuda->uploads, 0, sizeof *cuda - offsetof(bd_cuda, uploads));
}

static void close_backend(bd_backend *backend) {
  stop((bd_cuda *)backend);
  free(backend);
}

static bd_status use_paths(bd_backend *backend, const bd_path_choice *choice) {
  bd_cuda *cuda = (bd_cuda *)backend;
  stop(cuda);
  cuda->gpu.choice = *choice;
  cuda->gpu.choice.paths &= cuda->gpu.offered;
  cuda->device = bd_cuda_device;
  if (bd_cuda_uses(cuda, BD_PATH_GRAPHS)) bd_cuda_offer_graphs(&cuda->device);
  backend->defers_norm = bd_cuda_uses(cuda, BD_PATH_DEFERRED_NORMS) ? bd_hopper_accepts : NULL;
  BD_CHECK(bd_stream_open(&cuda->stream));
  if (bd_cuda_uses(cuda, BD_PATH_COPY_STREAMS)) BD_CHECK(bd_stream_open_copies(&cuda->stream));
  BD_CHECK(bd_cuda_start_products(cuda));
  return bd_cuda_uses(cuda, BD_PATH_HOPPER_GEMM) ? bd_hopper_load_kernels(cuda) : BD_OK;
}

static bd_status vacate(bd_backend *backend) {
  bd_cuda *cuda = (bd_cuda *)backend;
  stop(cuda);
  BD_CHECK(bd_use_gpu(&cuda->stream));
  return bd_cuda_status(cudaDeviceReset(), "leave the GPU");
}

/* Kernels load, and graphs are made, after the plan. Users of NCCL report 1 to 1.6 GB for a communicator on NVLink.
 * A small share is that of a small card, a slice or a shared card, where it has few channels. */
static bd_status share_out_memory(bd_cuda *cuda) {
  enum { RUNTIME_BYTES = 256 << 20, COMMUNICATOR_BYTES = 1600 << 20 };
  size_t free_bytes, total_bytes;
  BD_CHECK(bd_cuda_status(cudaMemGetInfo(&free_bytes, &total_bytes), "measure the GPU's memory"));
  const int64_t share = free_bytes / cuda->ranks_on_gpu;
  cuda->backend.memory_bytes = share - bd_min(RUNTIME_BYTES, share / 16);
  cuda->backend.link_bytes = bd_min(COMMUNICATOR_BYTES, share / 4);
  return BD_OK;
}

static bd_status open_backend(const bd_group *world, int index, bd_backend **out) {
  *out = NULL;
  bd_cuda *cuda = malloc(sizeof *cuda);
  if (!cuda) return bd_agree(world, bd_fail(BD_ERR_MEMORY, "out of memory while starting CUDA"));
  *cuda = (bd_cuda){.backend = {.name = "cuda",
                                .device = &cuda->device,
                                .gpu = &cuda->gpu,
                                .dtypes = 1U << BD_F32 | 1U << BD_F16 | 1U << BD_BF16,
                                .default_dtype = BD_F16,
                                .begin_batch = bd_cuda_begin_batch,
                                .narrows_bias = bd_cuda_narrows_bias,
                                .connect = connect_ranks,
                                .close = close_backend},
                    .gpu = {.use_paths = use_paths, .vacate = vacate, .lap = bd_cuda_lap}};
  for (int op = 0; op < BD_OP_COUNT; op++) {
    cuda->backend.kernels[op] = kernels[op].kernel;
    if (kernels[op].queue) cuda->backend.kernels[op].run = run;
  }

  bd_status status;
  BD_TRY(bd_agree(world, BD_OK)); /* Meets a rank that had no memory. */
  BD_TRY(bd_cuda_choose_gpu(cuda, world, index));
  BD_TRY(bd_agree(world, use_paths(&cuda->backend, &(bd_path_choice){0})));
  BD_TRY(bd_agree(world, share_out_memory(cuda)));
  *out = &cuda->backend;
done:
  if (status != BD_OK) close_backend(&cuda->backend);
  return status;
}

const bd_cuda_module bd_cuda_module_entry = {.count_devices = bd_cuda_count_gpus, .open = open_backend};
