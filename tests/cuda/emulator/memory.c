/* An allocation starts as NaN and ends within 256 bytes of a page that cannot be touched. Writes to those last bytes
 * are found when it is freed. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/cuda/emulator/emulator.h"

enum { ALIGNMENT = 256, POISON = 0xff };

typedef struct allocation {
  struct allocation *next;
  unsigned char *pages, *data; /* A guard page lies on each side of `pages`. */
  size_t page_bytes, bytes;
  int card;
} allocation;

static allocation *allocations;

void protect_gpu_memory(bool reachable) {
  for (const allocation *each = allocations; each; each = each->next)
    mprotect(each->pages, each->page_bytes, reachable ? PROT_READ | PROT_WRITE : PROT_NONE);
}

bool holds_gpu_memory(void) { return allocations; }

bool on_gpu(const void *data, size_t bytes) {
  const uintptr_t begin = (uintptr_t)data;
  for (const allocation *each = allocations; each; each = each->next)
    if (begin >= (uintptr_t)each->data && begin + bytes <= (uintptr_t)each->data + each->bytes)
      return each->card == current_card();
  return false;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  forbid_capture();
  if (emulated_fault("full-memory")) return cudaErrorMemoryAllocation;
  const size_t page = getpagesize(), page_bytes = bd_round_up(size, page);
  allocation *fresh = malloc(sizeof *fresh);
  unsigned char *mapping = mmap(NULL, page_bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  RULE(fresh && mapping != MAP_FAILED, "the host has the memory to emulate a GPU's");
  unsigned char *pages = mapping + page, *data = pages + page_bytes - bd_round_up(size, ALIGNMENT);
  *fresh = (allocation){allocations, pages, data, page_bytes, size, current_card()};
  allocations = fresh;
  madvise(pages, page_bytes, MADV_HUGEPAGE); /* Protection changes at every launch. */
  protect_gpu_memory(true);
  memset(pages, POISON, page_bytes);
  protect_gpu_memory(false);
  *devPtr = data;
  return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
  forbid_capture();
  allocation **link = &allocations;
  while (*link && (*link)->data != devPtr) link = &(*link)->next;
  allocation *old = *link;
  RULE(old, "cudaFree is given what cudaMalloc gave");
  *link = old->next;
  mprotect(old->pages, old->page_bytes, PROT_READ);
  for (const unsigned char *byte = old->pages; byte < old->data; byte++)
    RULE(*byte == POISON, "nothing is written before an allocation");
  for (const unsigned char *byte = old->data + old->bytes; byte < old->pages + old->page_bytes; byte++)
    RULE(*byte == POISON, "nothing is written after an allocation");
  munmap(old->pages - getpagesize(), old->page_bytes + 2 * getpagesize());
  free(old);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  *total = CARD_BYTES;
  *free = emulated_fault("full-memory") ? 0 : CARD_BYTES;
  return cudaSuccess;
}

typedef struct {
  void *to;
  const void *from; /* NULL for zeros */
  size_t bytes;
} copy;

static bool run_copy(const void *arguments) {
  const copy *c = arguments;
  c->from ? memcpy(c->to, c->from, c->bytes) : memset(c->to, 0, c->bytes);
  return true;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  RULE(on_gpu(devPtr, count) && value == 0, "cudaMemsetAsync clears memory within an allocation");
  queue_work(stream, run_copy, &(copy){devPtr, NULL, count}, sizeof(copy));
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream) {
  RULE(on_gpu(dst, count) == (kind != cudaMemcpyDeviceToHost) && on_gpu(src, count) == (kind != cudaMemcpyHostToDevice),
       "a copy goes the stated way, within an allocation");
  if (kind != cudaMemcpyDeviceToDevice) forbid_capture();
  RULE(kind != cudaMemcpyHostToDevice || is_pinned(src, count), "an upload is from pinned memory, so nothing waits");
  if (kind == cudaMemcpyHostToDevice) src = begin_host_copy(stream, (void *)src, count, false);
  if (kind == cudaMemcpyDeviceToHost && is_pinned(dst, count))
    dst = begin_host_copy(stream, dst, count, true);
  else if (kind == cudaMemcpyDeviceToHost)
    cudaStreamSynchronize(stream);
  if (kind != cudaMemcpyDeviceToDevice) spend_time(stream, 0.25F);
  if (!is_main_stream(stream) && goes_wrong(stream, "copy-stream")) count /= 2;
  queue_work(stream, run_copy, &(copy){dst, src, count}, sizeof(copy));
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width, size_t height,
                              enum cudaMemcpyKind kind, cudaStream_t stream) {
  RULE(width <= dpitch && width <= spitch, "a row fits its pitch");
  for (size_t row = 0; row < height; row++)
    cudaMemcpyAsync((char *)dst + row * dpitch, (const char *)src + row * spitch, width, kind, stream);
  return cudaSuccess;
}
