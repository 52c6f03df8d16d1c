/* Cards, streams and launches. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/emulator/emulator.h"

enum { MAX_CARDS = 8, MAX_KERNELS = 16, DEFAULT_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 99 << 10 /* sm_86's */ };

struct CUstream_st {
  int card;
  bool busy, stalled;
};

static _Thread_local int current_device;

static struct {
  const void *kernel;
  size_t bytes;
} shared_limits[MAX_KERNELS];

void broken_rule(const char *rule) {
  fprintf(stderr, "emulated GPU: a rule was broken: %s\n", rule);
  abort();
}

bool emulated_fault(const char *name) {
  const char *fault = getenv("BD_EMULATED_FAULT");
  return fault && strcmp(fault, name) == 0;
}

static int read_list(char *text, int values[MAX_CARDS]) {
  int count = 0;
  for (; text && *text && count < MAX_CARDS; text += *text != 0) values[count++] = (int)strtol(text, &text, 10);
  return count;
}

static int list_capabilities(int capabilities[MAX_CARDS]) {
  return read_list(getenv("BD_EMULATED_GPUS"), capabilities);
}

static int list_visible(int cards[MAX_CARDS]) {
  char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible) return read_list(visible, cards);
  const int count = list_capabilities(cards);
  for (int i = 0; i < count; i++) cards[i] = i;
  return count;
}

static int card_of(int device) {
  int cards[MAX_CARDS];
  RULE(device >= 0 && device < list_visible(cards), "a device number is that of a visible GPU");
  return cards[device];
}

static int capability_of(int card) {
  int capabilities[MAX_CARDS];
  RULE(card >= 0 && card < list_capabilities(capabilities), "CUDA_VISIBLE_DEVICES names cards that exist");
  return capabilities[card];
}

int current_card(void) { return card_of(current_device); }
int current_capability(void) { return capability_of(current_card()); }

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an emulated error";
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  *driverVersion = emulated_fault("old-driver") ? 11040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  if (emulated_fault("old-driver")) return cudaErrorInsufficientDriver;
  int cards[MAX_CARDS];
  *count = list_visible(cards);
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  const int card = card_of(device), capability = capability_of(card);
  /* So few multiprocessors that a persistent block takes several items. */
  *prop = (struct cudaDeviceProp){.major = capability / 10, .minor = capability % 10, .multiProcessorCount = 3};
  prop->totalGlobalMem = CARD_BYTES;
  prop->uuid.bytes[15] = (char)card;
  snprintf(prop->name, sizeof prop->name, "Emulated GPU %d", card);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  card_of(device);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  RULE(flags == cudaStreamNonBlocking, "our stream does not wait for the default stream");
  if (!(*pStream = calloc(1, sizeof **pStream))) return cudaErrorMemoryAllocation;
  (*pStream)->card = current_card();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  free(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  RULE(!stream->stalled, "a wait for other ranks has a deadline");
  stream->busy = false;
  return cudaSuccess;
}

/* Queued work is not ready at the first asking. */
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const bool busy = stream->busy || stream->stalled;
  stream->busy = false;
  return busy ? cudaErrorNotReady : cudaSuccess;
}

void stall_stream(cudaStream_t stream) { stream->stalled = true; }

void begin_gpu_work(cudaStream_t stream) {
  RULE(stream && stream->card == current_card(), "work goes to a stream of the thread's current GPU");
  stream->busy = true;
  protect_gpu_memory(true);
}

void end_gpu_work(void) { protect_gpu_memory(false); }

/* The kernel's entry, or else a free one. */
static int find_limit(const void *kernel) {
  int i = 0;
  while (i < MAX_KERNELS && shared_limits[i].kernel && shared_limits[i].kernel != kernel) i++;
  RULE(i < MAX_KERNELS, "the emulator has room for every kernel");
  return i;
}

static size_t shared_limit(const void *kernel) {
  const int i = find_limit(kernel);
  return shared_limits[i].kernel ? shared_limits[i].bytes : DEFAULT_SHARED_BYTES;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
  RULE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize && value <= MAX_SHARED_BYTES,
       "shared memory fits every card");
  const int i = find_limit(func);
  shared_limits[i].kernel = func;
  shared_limits[i].bytes = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func, int blockSize,
                                                          size_t dynamicSMemSize) {
  *numBlocks = dynamicSMemSize > shared_limit(func) ? 0 : 512 / blockSize;
  return cudaSuccess;
}

/* ptx.cuh makes a kernel's one parameter a reference. */
cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                             cudaStream_t stream) {
  RULE(gridDim.x && gridDim.y && gridDim.z, "a grid is not empty");
  RULE(gridDim.x <= INT32_MAX && gridDim.y <= UINT16_MAX && gridDim.z <= UINT16_MAX, "a grid is within the limits");
  RULE(blockDim.x % 32 == 0 && blockDim.x <= 1024 && blockDim.y * blockDim.z == 1, "a block is a row of whole warps");
  RULE(sharedMem <= shared_limit(func), "shared memory beyond 48 KB is asked for first");
  begin_gpu_work(stream);
  run_grid((void (*)(const void *))func, args[0], gridDim, blockDim.x, sharedMem);
  end_gpu_work();
  return cudaSuccess;
}
