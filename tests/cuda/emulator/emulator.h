/* Enough of CUDA, cuBLASLt and NCCL to run the CUDA back end's own sources on a CPU. Work is done as it is queued.
 * A call that breaks a documented rule ends the process, and so does touching GPU memory from the host or past its end.
 *
 *   BD_EMULATED_GPUS   the compute capability of each card, as in "90,80"; CUDA_VISIBLE_DEVICES selects by index
 *   BD_EMULATED_FAULT  something to go wrong: search for emulated_fault */
#pragma once

#include <cuda_runtime_api.h>

#include "base/common.h"

BD_BEGIN_C

#define CARD_BYTES (1ULL << 30)

__attribute__((noreturn)) void broken_rule(const char *rule);
#define RULE(holds, rule) ((holds) ? (void)0 : broken_rule(rule))

bool emulated_fault(const char *name);

/* The calling thread's GPU: its place in BD_EMULATED_GPUS, and its compute capability, such as 90. */
int current_card(void);
int current_capability(void);

/* GPU memory can be reached only between these two. */
void begin_gpu_work(cudaStream_t stream);
void end_gpu_work(void);

/* From now on the stream's work never finishes. */
void stall_stream(cudaStream_t stream);

/* Whether the bytes lie within one allocation on the current GPU. */
bool on_gpu(const void *data, size_t bytes);
void protect_gpu_memory(bool reachable);

void run_grid(void (*kernel)(const void *arguments), const void *arguments, dim3 blocks, unsigned threads,
              size_t shared_bytes);

BD_END_C
