// A block's threads are fibers. Each warp runs alone up to the next barrier, and each lane up to its next exchange,
// forwards in one block and backwards in the next, which exposes missing barriers.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "tests/cuda/emulator/emulator.h"

constexpr uint32_t kSharedBase = 1024;  // as on a card, where the driver keeps the first kilobyte

struct Thread {
  std::vector<std::pair<uint32_t, const void *>> copies;  // that have not been waited for
  unsigned exchanges;
};

extern uint3 gridDim, blockIdx, threadIdx;
extern bool kHasWgmma;  // A constant in each real build. Here it follows the card.
extern Thread *this_thread;
extern std::vector<char> shared_memory;

void wait_for_warp();
void wait_for_block();

// Gives every lane's value.
template <class V>
const V *exchange(const V &mine) {
  static V values[2][32];
  V *lanes = values[this_thread->exchanges++ % 2];
  lanes[threadIdx.x % 32] = mine;
  wait_for_warp();
  return lanes;
}
