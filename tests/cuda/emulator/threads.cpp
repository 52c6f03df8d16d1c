#include "tests/cuda/emulator/threads.h"

#include <ucontext.h>

uint3 gridDim, blockIdx, threadIdx;
bool kHasWgmma;
Thread *this_thread;
std::vector<char> shared_memory;

namespace {

enum class State { kRunning, kAtBarrier, kDone };

// swapcontext makes a system call, so it only starts a fiber. Later switches are the compiler's own jumps.
using Place = void *[5];

struct Fiber {
  Thread thread;
  State state;
  bool started;
  Place place;
};

Fiber fibers[1024];
char stacks[BD_COUNT(fibers)][(32 << 10) + 64];  // The odd size spreads their tops over the cache.
Place scheduler;
void (*running_kernel)(const void *);
const void *running_arguments;

__attribute__((noinline)) void jump(Place to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) void yield(State state) {
  Fiber &fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!__builtin_setjmp(fiber.place)) jump(scheduler);
}

void fiber_main() {
  for (;;) {
    running_kernel(running_arguments);
    yield(State::kDone);
  }
}

__attribute__((noinline)) void start(unsigned thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = sizeof stacks[thread];
  makecontext(&context, fiber_main, 0);
  fibers[thread].started = true;
  setcontext(&context);
}

__attribute__((noinline)) void resume(unsigned thread) {
  threadIdx.x = thread;
  this_thread = &fibers[thread].thread;
  if (__builtin_setjmp(scheduler)) return;
  fibers[thread].started ? jump(fibers[thread].place) : start(thread);
}

State run_warp(unsigned first, bool backwards) {
  const Fiber &leader = fibers[first];
  do {
    for (unsigned lane = 0; lane < 32; ++lane) resume(first + (backwards ? 31 - lane : lane));
    for (const Fiber *lane = &leader; lane < &leader + 32; ++lane)
      RULE(lane->state == leader.state && lane->thread.exchanges == leader.thread.exchanges,
           "the whole warp takes part in each shuffle and barrier");
  } while (leader.state == State::kRunning);
  return leader.state;
}

void run_block(unsigned threads, size_t shared_bytes) {
  static bool backwards;
  backwards = !backwards;
  shared_memory.assign(kSharedBase + shared_bytes, -1);
  for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].thread.exchanges = 0;
  for (unsigned done = 0; !done;) {
    for (unsigned first = 0; first < threads; first += 32)
      if (run_warp(backwards ? threads - 32 - first : first, backwards) == State::kDone) done += 32;
    RULE(done == 0 || done == threads, "the whole block reaches each barrier");
  }
  for (unsigned thread = 0; thread < threads; ++thread)
    RULE(fibers[thread].thread.copies.empty(), "a thread waits for its copies before it ends");
}

}  // namespace

void wait_for_warp() { yield(State::kRunning); }
void wait_for_block() { yield(State::kAtBarrier); }

void run_grid(void (*kernel)(const void *), const void *arguments, dim3 blocks, unsigned threads, size_t shared_bytes) {
  running_kernel = kernel;
  running_arguments = arguments;
  kHasWgmma = current_capability() == 90;
  gridDim = blocks;
  for (blockIdx.z = 0; blockIdx.z < blocks.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) run_block(threads, shared_bytes);
}
