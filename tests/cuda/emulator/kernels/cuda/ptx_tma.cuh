// Found before the real ptx_tma.cuh. tma.cpp has the rest.
#pragma once

#include <cuda.h>

#include "kernels/cuda/ptx.cuh"

inline uint32_t shared_address(const void *pointer) {
  const auto &memory = this_thread->block->shared_memory;
  const size_t address = static_cast<const char *>(pointer) - memory.data();
  RULE(address >= kSharedBase && address < memory.size(), "a pointer is to shared memory");
  return address;
}

inline bool elect_one() {
  wait_for_warp();
  return lane_id() == 0;
}

// As on a card, a thread that waits sees only the parity of the present phase.
struct alignas(8) Mbarrier {
  int32_t bytes;
  uint8_t expected, pending, parity;

  void init(int arrivals) {
    RULE(arrivals > 0 && arrivals <= UINT8_MAX, "the emulator has room for an mbarrier's count");
    *this = {0, uint8_t(arrivals), uint8_t(arrivals), 0};
  }
  void arrive() { count(1, 0); }
  void arrive_in_block(int rank);
  void arrive_expecting(int more_bytes) { count(1, more_bytes); }
  void wait(int phase);
  void count(int arrivals, int more_bytes);
};
static_assert(sizeof(Mbarrier) == 8);

inline void publish_barriers() { wait_for_cluster(); }
inline void named_barrier_sync(int id, int threads) { wait_at(this_thread->block->barriers[id], threads); }
inline void named_barrier_arrive(int id, int threads) { arrive_at(this_thread->block->barriers[id], threads); }

void tma_load(void *to, const CUtensorMap &map, int byte, int row, Mbarrier &full);
void tma_multicast(void *to, const CUtensorMap &map, int byte, int row, Mbarrier &full, uint16_t block_mask);
void tma_store(const CUtensorMap &map, int byte, int row, const void *from);
inline void tma_commit_stores() { this_thread->stores.commit(); }
void tma_wait_stores();
inline void publish_to_tma() { this_thread->has_unpublished_writes = false; }
inline void prefetch_tensor_map(const CUtensorMap & /*map*/) {}

inline void store_matrices(uint32_t row, const uint32_t (&m)[4]) {
  RULE(row % 16 == 0, "a row of stmatrix is aligned");
  const uint32_t *rows = exchange(row);
  for (int i = 0; i < 4; ++i) in_shared<uint32_t>(rows[8 * i + lane_id() / 4] + lane_id() % 4 * 4) = m[i];
  this_thread->has_unpublished_writes = true;
}

template <class T>
void store_for_tma(uint32_t address, T value) {
  in_shared<T>(address) = value;
  this_thread->has_unpublished_writes = true;
}

template <int Registers>
void shrink_registers() {}
template <int Registers>
void grow_registers() {}
