/* What the files of the CUDA back end share. */
#pragma once

#include <cublasLt.h>

#include "base/buffer.h"
#include "dist/nccl.h"
#include "kernels/cuda/attention/work_list.h"
#include "kernels/paths.h"

BD_BEGIN_C

enum { BD_CUDA_LIST_SIZES = 12, BD_CUDA_SLABS = 4 };

typedef struct {
  bd_backend backend;
  bd_device device;
  bd_gpu gpu;
  bd_gpu_stream stream;
  bd_gpu_layout layout;
  int capability; /* such as 90 */
  int multiprocessors, ranks_on_gpu;
  int beside_nccl; /* the multiprocessors that a collective leaves free */

  /* All from here on starts afresh when the paths change. */
  struct {
    bd_landing slabs[BD_CUDA_SLABS];
    int present;
    size_t room; /* at the end of the present one */
  } uploads;
  cudaEvent_t laps[2];

  cublasLtHandle_t blas;
  void *blas_workspace;
  struct bd_cuda_plans *plans;
  bool blas_scales; /* It can apply an fp8 product's scales for rows and columns. */

  struct {
    void *encoder; /* of tensor maps */
    int resident_pairs;
  } hopper;

  bd_buffer planned_work;
  struct {
    bd_attention_item *lists[BD_CUDA_LIST_SIZES];
    const bd_attention_item *items; /* of the present batch, in one of the lists */
    int count;
  } work[BD_LANES];
} bd_cuda;

static inline bd_cuda *bd_cuda_of(bd_device *device) { return (bd_cuda *)((char *)device - offsetof(bd_cuda, device)); }

static inline bool bd_cuda_uses(const bd_cuda *cuda, bd_gpu_path path) { return cuda->gpu.choice.paths >> path & 1; }

/* What a kernel with resident blocks may fill. A block that had to wait for NCCL's would double its time. */
static inline int bd_cuda_multiprocessors(const bd_cuda *cuda, const bd_call *call) {
  return call->overlaps ? cuda->beside_nccl : cuda->multiprocessors;
}

/* Whether 16-byte accesses may start at `data`. */
static inline bool bd_cuda_aligned(const void *data) { return (uintptr_t)data % 16 == 0; }

/* gpus.c. Counting is local. Choosing is collective, and fills in what `cuda` knows about the card. */
bd_status bd_cuda_count_gpus(int *count);
bd_status bd_cuda_choose_gpu(bd_cuda *cuda, const bd_group *world, int index);

/* stopwatch.c */
bd_status bd_cuda_lap(bd_backend *backend, double *seconds);
void bd_cuda_free_stopwatch(bd_cuda *cuda);

/* device.c */
extern const bd_device bd_cuda_device;

/* staging.c: entries of that device. */
bd_status bd_cuda_upload(bd_device *device, void *to, const void *from, size_t bytes);
bd_status bd_cuda_resize_landing(bd_device *device, bd_landing *landing, size_t bytes);
bd_status bd_cuda_land(bd_device *device, bd_landing *to, size_t offset, const void *from, size_t bytes);
bd_status bd_cuda_await(bd_device *device, const bd_landing *landing);
void bd_cuda_free_slabs(bd_cuda *cuda);

/* graphs.c. Lets the device record its work. */
void bd_cuda_offer_graphs(bd_device *device);

/* attention/lane_work.c */
bd_status bd_cuda_begin_batch(bd_backend *backend, int lane, const int32_t *offsets, int64_t sequences, int64_t tokens);
void bd_cuda_free_work(bd_cuda *cuda);

/* Of the sums of an fp8 product: those of x's rows, and of the weight's. Both or neither are NULL. */
typedef struct {
  const float *rows, *columns;
} bd_cuda_scales;

/* product.c: out [rows, columns] = x [rows, inner] times the transpose of weight [columns, inner], summed in fp32. */
typedef struct {
  const void *x, *weight;
  bd_cuda_scales scales; /* only with `blas_scales` */
  const void *bias;      /* NULL, or [columns] of out's type */
  void *out;
  bd_dtype dtype, out_dtype;
  int64_t rows, columns, inner;
  int64_t out_stride; /* in elements */
  bool inner_first;   /* The weight is [inner, columns] instead. */
  int32_t batch;      /* If above 1, each operand is this many matrices, end to end. */
} bd_cuda_product;

bd_status bd_cuda_start_products(bd_cuda *cuda);
void bd_cuda_stop_products(bd_cuda *cuda);
bd_status bd_cuda_multiply(bd_cuda *cuda, const bd_call *call, const bd_cuda_product *product);

/* The kernels. Each queues one call, on a thread that is using the GPU. */
bool bd_cuda_accepts_linear(const bd_call *call);
bool bd_cuda_narrows_bias(const bd_backend *backend, const bd_call *call);
bd_status bd_cuda_prepare_linear(bd_backend *backend, bd_call *call);
bd_status bd_cuda_pack_linear(bd_backend *backend, const bd_call *call, const void *weight);
bd_status bd_cuda_linear(bd_cuda *cuda, const bd_call *call);
bd_status bd_cuda_matmul(bd_cuda *cuda, const bd_call *call);

/* Also GATE and SOFTMAX. Here out[0] may be X, if there is no norm. */
bd_status bd_cuda_rowwise(bd_cuda *cuda, const bd_call *call);
/* X is the only term, and is first multiplied by any scales. Its rows may be longer than the result's. */
bd_status bd_cuda_finish_product(bd_cuda *cuda, const bd_call *call, bd_cuda_scales of_x);

bd_status bd_cuda_affine(bd_cuda *cuda, const bd_call *call);
bd_status bd_cuda_rearrange(bd_cuda *cuda, const bd_call *call); /* TRANSPOSE and SLICE */

/* Both serve MOMENTS too. */
bd_status bd_cuda_prepare_standardize(bd_backend *backend, bd_call *call);
bd_status bd_cuda_standardize(bd_cuda *cuda, const bd_call *call);

bd_status bd_cuda_rotary(bd_cuda *cuda, const bd_call *call);

bd_status bd_cuda_prepare_attention(bd_backend *backend, bd_call *call);
bd_status bd_cuda_list_even_work(bd_cuda *cuda, const bd_call *call);
bd_status bd_cuda_packed_attention(bd_cuda *cuda, const bd_call *call);
bd_status bd_cuda_general_attention(bd_cuda *cuda, const bd_call *call);
bool bd_cuda_fits_packed_attention(const bd_call *call);

bd_status bd_cuda_pool(bd_cuda *cuda, const bd_call *call);
bd_status bd_cuda_normalize(bd_cuda *cuda, const bd_call *call);

bd_status bd_cuda_top_k(bd_cuda *cuda, const bd_call *call);
bd_status bd_cuda_merge_top_k(bd_cuda *cuda, const bd_call *call);
bd_status bd_cuda_term_weights(bd_cuda *cuda, const bd_call *call);

BD_END_C
