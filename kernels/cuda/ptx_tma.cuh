// The instructions of sm_90a that a pipeline in shared memory is made of: barriers, and the tensor copy engine (TMA).
#pragma once

#include <cuda.h>  // for its types: libcuda is not linked

#include "kernels/cuda/ptx.cuh"

DEVICE uint32_t shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// True in one lane of a converged warp, always the same lane.
DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// A phase is complete when all its arrivals, and all the bytes that they announced, have come.
struct Mbarrier {
  static constexpr int kMaxPolls = 1 << 22;
  uint64_t state;

  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives on this barrier's twin in a block of the cluster.
  DEVICE void arrive_in_block(int rank) {
    asm volatile(
        "{.reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        " mbarrier.arrive.shared::cluster.b64 _, [twin];}" ::"r"(shared_address(this)),
        "r"(rank)
        : "memory");
  }

  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Waits until phase number `phase` is complete; phase -1 always is. Traps rather than hang.
  DEVICE void wait(int phase) {
    asm volatile(
        "{.reg .pred p; .reg .u32 polls; mov.u32 polls, 0;\n"
        "poll: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;\n"
        "add.u32 polls, polls, 1; setp.lt.u32 p, polls, %2; @p bra poll; trap;\n"
        "done:}" ::"r"(shared_address(this)),
        "r"(phase & 1), "n"(kMaxPolls)
        : "memory");
  }
};

// Makes freshly initialised mbarriers visible to the whole cluster.
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

DEVICE void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DEVICE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Every tensor map describes a matrix of bytes, so a coordinate is (byte in row, row).
DEVICE void tma_load(void *to, const CUtensorMap &map, int byte, int row, Mbarrier &full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
      "l"(&map), "r"(byte), "r"(row), "r"(shared_address(&full))
      : "memory");
}

// Writes the box, and signals `full`, at the same offsets in every block of the mask.
DEVICE void tma_multicast(void *to, const CUtensorMap &map, int byte, int row, Mbarrier &full, uint16_t block_mask) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
      "l"(&map), "r"(byte), "r"(row), "r"(shared_address(&full)), "h"(block_mask)
      : "memory");
}

DEVICE void tma_store(const CUtensorMap &map, int byte, int row, const void *from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(byte),
               "r"(row), "r"(shared_address(from))
               : "memory");
}

DEVICE void tma_commit_stores() { asm volatile("cp.async.bulk.commit_group;"); }

// Waits until this thread's stores have read their shared memory.
DEVICE void tma_wait_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Every thread calls this between writing shared memory and the barrier that hands it to a store.
DEVICE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void prefetch_tensor_map(const CUtensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// The reverse of load_matrices.
DEVICE void store_matrices(uint32_t row, const uint32_t (&m)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(m[0]), "r"(m[1]),
               "r"(m[2]), "r"(m[3])
               : "memory");
}

template <class T>
DEVICE void store_for_tma(uint32_t address, T value) {
  in_shared<T>(address) = value;
}

// A warpgroup that only copies gives its registers to those that multiply.
template <int Registers>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}
