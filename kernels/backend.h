/* A back end is a device and a table of kernels for it. */
#pragma once

#include "base/device.h"
#include "dist/collectives.h"
#include "kernels/operations.h"

BD_BEGIN_C

/* An activation's buffer has room for a multiple of this many rows. What the spare rows hold is unspecified. */
enum { BD_ROW_MULTIPLE = 16 };

typedef struct bd_backend bd_backend;
typedef struct bd_gpu bd_gpu;

/* Only `run` is required. The others see the largest shapes that the call will have, and no data. */
typedef struct {
  /* Whether the kernel takes these slots, types and attributes. The fusion pass asks before each merge.
   * Without this entry, the kernel takes everything that operation_list.h describes. */
  bool (*accepts)(const bd_call *call);
  /* Sets the call's `state`, `workspace_bytes` and, for `pack`, `packed_bytes`. */
  bd_status (*prepare)(bd_backend *backend, bd_call *call);
  /* Writes WEIGHT, given in host memory, to its place on the device, in the layout that `run` wants. */
  bd_status (*pack)(bd_backend *backend, const bd_call *call, const void *weight);
  /* Queues the work, on at least one row. Never allocates or waits. */
  bd_status (*run)(bd_backend *backend, const bd_call *call);
  /* Frees a `state` that is not NULL, also after `prepare` failed. */
  void (*release)(bd_backend *backend, void *state);
} bd_kernel;

struct bd_backend {
  const char *name;      /* "reference", "cpu" or "cuda" */
  char description[160]; /* the processor or card */
  bd_device *device;
  bd_gpu *gpu;            /* NULL unless it runs on one */
  size_t memory_bytes;    /* of a GPU, what this rank may fill; 0 for host memory */
  size_t link_bytes;      /* of those, what each `connect` may take */
  char gpu_id[16];        /* of a GPU, the same on all ranks that use it; else zeros */
  unsigned dtypes;        /* a bit for each bd_dtype that products can run in */
  bool has_integers;      /* takes the precisions int8 and int16 */
  bool prefers_int16;     /* to bf16, for a model's products */
  bool has_fp8;           /* takes that precision, and casts to e4m3 */
  bd_dtype default_dtype; /* for --dtype auto */
  bool plain_only;        /* takes no fused call */
  /* `doctor` sets these, to reach code that its small cases would not on a large card. */
  bool takes_stand_ins; /* the kernels for when a library refuses, or shared memory is short */
  bool has_few_blocks;  /* so that each persistent block takes many items */
  bd_kernel kernels[BD_OP_COUNT];

  /* Optional. Called before each run with each lane's OFFSETS in host memory, for work that all layers share.
   * On a device that records, the last sequences may be empty, and the last of the `tokens` may be in none. Such filler
   * stays finite, and launches may not depend on the offsets. */
  bd_status (*begin_batch)(bd_backend *backend, int lane, const int32_t *offsets, int64_t sequences, int64_t tokens);
  /* Optional. Whether a LINEAR's constant BIAS should be loaded in the result's type, and not in fp32. */
  bool (*narrows_bias)(const bd_backend *backend, const bd_call *call);
  /* Optional. In place of `accepts`, for a call with a fused epilogue. */
  bool (*defers_norm)(const bd_call *call);
  /* Optional. The type in which LINEAR wants the WEIGHT that it packs, which may be wider than the graph's. */
  bd_dtype (*packs_from)(const bd_call *call);
  /* Collective, and every rank returns the same status. Never called for a group of one. */
  bd_status (*connect)(bd_backend *backend, const bd_group *group, bd_collectives **out);
  void (*close)(bd_backend *backend);
};

static inline bool bd_has_precision(const bd_backend *backend, bd_precision precision) {
  return precision == BD_FP8 ? backend->has_fp8 : !precision || backend->has_integers;
}

static inline bool bd_backend_takes(const bd_backend *backend, const bd_call *call) {
  const bd_kernel *kernel = &backend->kernels[call->op];
  if (bd_has_fused_epilogue(call)) return backend->defers_norm && backend->defers_norm(call);
  return kernel->run && (!kernel->accepts || kernel->accepts(call));
}

/* Plain fp32 loops, with no fusion: the truth for the others. */
bd_status bd_reference_open(bd_backend **out);

/* The same loops with fused epilogues, which round to e4m3 where a Hopper's do. */
bd_status bd_fusing_reference_open(bd_backend **out);

bd_status bd_cpu_open(int threads, bd_backend **out);

BD_END_C
