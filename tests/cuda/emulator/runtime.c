/* Cards and launches. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tests/cuda/emulator/emulator.h"

enum { MAX_CARDS = 8, MAX_KERNELS = 64, DEFAULT_SHARED_BYTES = 48 << 10 };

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

void emulated_note(const char *format, ...) {
  if (!getenv("BD_EMULATED_LOG")) return;
  char note[256];
  va_list values;
  va_start(values, format);
  vsnprintf(note, sizeof note, format, values);
  va_end(values);
  fprintf(stderr, "emulated GPU %d: %s\n", current_card(), note);
}

void *duplicate(const void *value, size_t bytes) {
  void *copy = malloc(bytes);
  RULE(copy, "the host has memory for the emulator");
  return memcpy(copy, value, bytes);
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

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  if (emulated_fault("old-driver")) return cudaErrorInsufficientDriver;
  int cards[MAX_CARDS];
  *count = list_visible(cards);
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

static int most_shared_bytes(int capability) { return (capability == 90 ? 227 : 99 /* sm_86's */) << 10; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  const int card = card_of(device), capability = capability_of(card);
  *prop = (struct cudaDeviceProp){.major = capability / 10, .minor = capability % 10};
  prop->multiProcessorCount = CARD_MULTIPROCESSORS;
  prop->sharedMemPerBlockOptin = most_shared_bytes(capability);
  prop->totalGlobalMem = CARD_BYTES;
  prop->pciBusID = bus_of(card);
  prop->uuid.bytes[15] = (char)card;
  snprintf(prop->name, sizeof prop->name, "Emulated GPU %d", card);
  return cudaSuccess;
}

/* A card stays taken until the process resets it, or ends. */
static int locks[MAX_CARDS];

static bool take_card(int card) {
  const char *folder = getenv("BD_EMULATED_EXCLUSIVE");
  if (!folder || locks[card]) return true;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/card-%d", folder, card);
  const int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  RULE(lock >= 0, "BD_EMULATED_EXCLUSIVE names a folder");
  if (flock(lock, LOCK_EX | LOCK_NB) == 0) locks[card] = lock;
  if (!locks[card]) close(lock);
  return locks[card];
}

cudaError_t cudaDeviceReset(void) {
  RULE(!holds_gpu_memory(), "all is freed before a card is reset");
  if (locks[current_card()]) close(locks[current_card()]);
  locks[current_card()] = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!take_card(card_of(device))) return cudaErrorDevicesUnavailable;
  current_device = device;
  return cudaSuccess;
}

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
  RULE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize && value <= most_shared_bytes(current_capability()),
       "shared memory fits the card");
  const int i = find_limit(func);
  emulated_note("%d KB of shared memory", value >> 10);
  shared_limits[i].kernel = func;
  shared_limits[i].bytes = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func, int blockSize,
                                                          size_t dynamicSMemSize) {
  *numBlocks = dynamicSMemSize > shared_limit(func) ? 0 : 512 / blockSize;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *numClusters, const void *func, const cudaLaunchConfig_t *launchConfig) {
  RULE(launchConfig->numAttrs == 1 && launchConfig->attrs->id == cudaLaunchAttributeClusterDimension,
       "a cluster's size is given");
  const bool fits = launchConfig->dynamicSmemBytes <= shared_limit(func);
  *numClusters = fits ? CARD_MULTIPROCESSORS / (int)launchConfig->attrs->val.clusterDim.x : 0;
  return cudaSuccess;
}

static bool previous_is_running;

bool previous_grid_is_running(void) { return previous_is_running; }

void finish_previous_grid(void) {
  if (previous_is_running) protect_gpu_memory(true);
  previous_is_running = false;
}

typedef struct {
  const void *kernel;
  dim3 blocks;
  unsigned threads;
  size_t shared_bytes;
  unsigned cluster;
  bool starts_early, second_parameter;
  _Alignas(128) char arguments[4096];
} launch;

/* ptx.cuh makes a kernel's first parameter a reference. The second, if it has one, is a struct of one bool. */
static void run_thread(const void *arguments) {
  const launch *l = arguments;
  ((void (*)(const void *, bool))l->kernel)(l->arguments, l->second_parameter);
  RULE(!previous_is_running, "each thread of a kernel that starts early waits for the previous one");
}

static bool run_launch(const void *arguments) {
  launch l; /* The stream's copy is less aligned than a tensor map. */
  memcpy(&l, arguments, sizeof l);
  previous_is_running = l.starts_early;
  if (previous_is_running) protect_gpu_memory(false);
  run_grid(run_thread, &l, l.blocks, l.threads, l.shared_bytes, l.cluster);
  return true;
}

static void apply_attribute(launch *l, const cudaLaunchAttribute *attribute) {
  if (attribute->id == cudaLaunchAttributeClusterDimension) {
    l->cluster = attribute->val.clusterDim.x;
    RULE(current_capability() == 90 && l->blocks.x % l->cluster == 0, "a grid is whole clusters, on a Hopper");
    return;
  }
  RULE(attribute->id == cudaLaunchAttributeProgrammaticStreamSerialization, "the emulator knows a launch's attributes");
  RULE(current_capability() == 90, "a kernel starts early only where it was compiled to wait");
  l->starts_early = attribute->val.programmaticStreamSerializationAllowed;
  emulated_note("early launch");
}

/* By its place in the module, as `nm` lists it. */
static void note_kernel(const void *kernel, dim3 blocks) {
  Dl_info module;
  if (getenv("BD_EMULATED_LOG") && dladdr(kernel, &module))
    emulated_note("kernel %tx, %u high", (const char *)kernel - (const char *)module.dli_fbase, blocks.y);
}

cudaError_t launch_kernel(const cudaLaunchConfig_t *config, const void *kernel, void **parameters,
                          size_t argument_bytes) {
  const dim3 blocks = config->gridDim, threads = config->blockDim;
  launch l = {
      kernel, blocks, threads.x, config->dynamicSmemBytes, .cluster = 1, .second_parameter = *(bool *)parameters[1]};
  for (unsigned i = 0; i < config->numAttrs; i++) apply_attribute(&l, &config->attrs[i]);
  RULE(blocks.x && blocks.y && blocks.z, "a grid is not empty");
  RULE(blocks.x <= INT32_MAX && blocks.y <= UINT16_MAX && blocks.z <= UINT16_MAX, "a grid is within the limits");
  RULE(threads.x % 32 == 0 && threads.x <= 1024 && threads.y * threads.z == 1, "a block is a row of whole warps");
  RULE(l.shared_bytes <= shared_limit(kernel), "shared memory beyond 48 KB is asked for first");
  RULE(argument_bytes <= sizeof l.arguments, "a kernel's arguments fit in 4 KB");
  emulated_note("%u blocks of %u threads", blocks.x, threads.x);
  note_kernel(kernel, blocks);
  memcpy(l.arguments, parameters[0], argument_bytes);
  spend_time(config->stream, l.starts_early ? 0.5F : 1);
  enum { OWN_GEMM_THREADS = 384 };
  if (l.threads == OWN_GEMM_THREADS && goes_wrong(config->stream, "own-gemm")) return cudaSuccess;
  if (goes_wrong(config->stream, "kernel") || (l.starts_early && goes_wrong(config->stream, "early-launch")))
    l.blocks.x -= l.blocks.x > l.cluster ? l.cluster : 0; /* The last block's results stay as they were. */
  queue_work(config->stream, run_launch, &l, sizeof l);
  return cudaSuccess;
}
