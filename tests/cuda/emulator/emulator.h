/* Enough of CUDA, cuBLASLt and NCCL to run the CUDA back end's own sources on a CPU.
 * A call that breaks a documented rule ends the process, and so does touching GPU memory from the host or past its end.
 *
 *   BD_EMULATED_GPUS   the compute capability of each card, as in "90,80"; CUDA_VISIBLE_DEVICES selects by index
 *   BD_EMULATED_TIMES  a digit for each of cuBLASLt's algorithms, its pretend time; without it there is one
 *   BD_EMULATED_BLAS   a flaw of cuBLASLt's. The heuristic "refuses-all", "refuses-vectors" (M or N of 1) or
 *                      "refuses-extras" (a bias, scales or a share of the card), or the product "refuses-to-run".
 *                      With "wrong-2", the second algorithm's sums are wrong; with "algorithm-66", the first's are if 3
 *                      does not divide K. "wrong-fp8" spoils that type, and "version-12.1.0" lacks it on Ada.
 *   BD_EMULATED_EXCLUSIVE  a folder for locks, which puts the cards in exclusive-process mode
 *   BD_EMULATED_FAULT  something to go wrong: search for emulated_fault
 *   BD_EMULATED_LOG    if set, notable calls are listed on standard error: search for emulated_note */
#pragma once

#include <cuda_runtime_api.h>

#include "base/common.h"

BD_BEGIN_C

#define CARD_BYTES (1ULL << 30)

__attribute__((noreturn)) void broken_rule(const char *rule);
#define RULE(holds, rule) ((holds) ? (void)0 : broken_rule(rule))

bool emulated_fault(const char *name);

/* Called as `work` is queued: "kernel", "early-launch", "own-gemm", "graph", "copy-stream" or "captured-collective".
 * Under the fault slow-, crash-, hang- or trap- and that word, it does so. Under wrong-, it gives true. */
bool goes_wrong(cudaStream_t stream, const char *work);
bool has_trapped(void);

void emulated_note(const char *format, ...) BD_PRINTF(1);

/* A copy that the caller frees. */
void *duplicate(const void *value, size_t bytes);

enum { CARD_MULTIPROCESSORS = 3 }; /* so few that a persistent block takes several items */

/* The calling thread's GPU: its place in BD_EMULATED_GPUS, and its compute capability, such as 90. */
int current_card(void);
int current_capability(void);

/* With the fault "mig", the cards are slices of one. */
static inline int bus_of(int card) { return emulated_fault("mig") ? 0 : card; }

/* Gives the stream some work, with its own copy of the arguments. GPU memory can be reached only from there.
 * If the work gives false, it never finishes. */
typedef bool gpu_work(const void *arguments);
void queue_work(cudaStream_t stream, gpu_work *work, const void *arguments, size_t bytes);

long work_given(cudaStream_t stream);

/* Moves the pretend clock that events read. A graph takes less time than the work that it captured. */
void spend_time(cudaStream_t stream, float milliseconds);

/* For this much real time, a query finds no work finished. Only the first call counts. */
void seem_busy(double seconds);

/* Beginning, before the copy is queued, gives the memory that stands in for the host's. */
bool is_pinned(const void *data, size_t bytes);
void *begin_host_copy(cudaStream_t stream, void *host, size_t bytes, bool to_host);
void end_host_copies(cudaStream_t stream, long work);

/* Once `to` has waited for them, they end with its next work. */
void hand_over_host_copies(cudaStream_t from, long work, cudaStream_t to);

bool is_main_stream(cudaStream_t stream);

/* Whether it is the main stream, or has waited for all that the main stream was given. */
bool follows_main_stream(cudaStream_t stream);

/* Whether the stream of high priority has work that nothing has waited for. */
bool side_stream_is_busy(void);

/* During a capture, keeps a copy of the call for each launch of the graph, and gives true. */
typedef void stream_call(const void *arguments);
bool captured(stream_call *call, const void *arguments, size_t bytes);
void forbid_capture(void);

/* Counts the graphs that use something. Gives the present capture's number among them, or 0 if there is none. */
typedef struct {
  int alive, ever;
} graph_count;
int capture_holds(graph_count *count);

/* Leaving tells whether `origin` has waited for all that the other stream captured. */
void join_capture(cudaStream_t stream);
bool leave_capture(cudaStream_t origin);

cudaError_t launch_kernel(const cudaLaunchConfig_t *config, const void *kernel, void **parameters,
                          size_t argument_bytes);

/* For a kernel that was launched early. GPU memory cannot be reached meanwhile. */
bool previous_grid_is_running(void);
void finish_previous_grid(void);

/* Whether the bytes lie within one allocation on the current GPU. */
bool on_gpu(const void *data, size_t bytes);
bool holds_gpu_memory(void);
void protect_gpu_memory(bool reachable);

void run_grid(void (*kernel)(const void *arguments), const void *arguments, dim3 blocks, unsigned threads,
              size_t shared_bytes, unsigned cluster);

BD_END_C
