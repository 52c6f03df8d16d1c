// Tensor maps, the copies that they describe, and the barriers that count their bytes.
// A load spoils its target at once and lands as late as it can, and a store reads its source as late as it can.
#include <cudaTypedefs.h>

#include "kernels/cuda/ptx_tma.cuh"

namespace {

struct Map {
  char *data;
  int64_t row_bytes, rows, stride;
  unsigned box_width, box_rows;

  unsigned box_bytes() const { return box_rows * box_width; }
};

CUresult encode(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *data, const cuuint64_t *size,
                const cuuint64_t *stride, const cuuint32_t *box, const cuuint32_t *step,
                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                CUtensorMapFloatOOBfill fill) {
  RULE(type == CU_TENSOR_MAP_DATA_TYPE_UINT8 && rank == 2 && step[0] == 1 && step[1] == 1 &&
           (box[0] == 64 || box[0] == 128) && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
           swizzle == (box[0] == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B) &&
           fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
       "the emulator's tensor maps are matrices of bytes, in boxes as wide as their swizzle");
  RULE(uintptr_t(map) % 64 == 0, "a tensor map is aligned to 64 bytes");
  if (uintptr_t(data) % 16 || *stride % 16 || *stride < size[0] || !size[0] || !size[1] || !box[1] || box[1] > 256)
    return CUDA_ERROR_INVALID_VALUE;
  RULE(on_gpu(data, *stride * (size[1] - 1) + size[0]), "a tensor map's matrix lies within an allocation");
  const Map plain = {static_cast<char *>(data), int64_t(size[0]), int64_t(size[1]), int64_t(*stride), box[0], box[1]};
  *map = {};
  memcpy(map, &plain, sizeof plain);
  return CUDA_SUCCESS;
}

struct Box {
  Map map;
  Block *block;
  uint32_t address;
  int byte, row;

  Box(const CUtensorMap &encoded, Block *block, const void *in_own_block, int byte, int row)
      : block(block), address(shared_address(in_own_block)), byte(byte), row(row) {
    memcpy(&map, &encoded, sizeof map);
    RULE(map.data, "a tensor map has been encoded");
    RULE(address % 1024 == 0 && address + map.box_bytes() <= block->shared_memory.size() && byte % 16 == 0,
         "a box is aligned and within shared memory");
  }

  // Gives each 16 bytes in shared memory, and in the matrix or else NULL.
  template <class Move>
  void each_unit(Move move) const {
    RULE(block->running, "a block outlives the copies to and from its shared memory");
    for (unsigned r = 0; r < map.box_rows; ++r) {
      for (unsigned unit = 0; unit < map.box_width / 16; ++unit) {
        const int64_t y = int64_t(row) + r, x = int64_t(byte) + 16 * unit;
        const bool inside = y >= 0 && y < map.rows && x >= 0 && x < map.row_bytes;
        const unsigned offset = r * map.box_width + 16 * unit, swizzle = offset / 128 % (map.box_width / 16);
        move(&block->shared_memory[address + (offset ^ swizzle * 16)],
             inside ? map.data + y * map.stride + x : nullptr);
      }
    }
  }
};

Mbarrier &twin_of(const Mbarrier &barrier, Block &block) {
  RULE(block.running, "a block outlives the arrivals at its barriers");
  return reinterpret_cast<Mbarrier &>(block.shared_memory[shared_address(&barrier)]);
}

void start_load(Block &block, void *to, const CUtensorMap &map, int byte, int row, const Mbarrier &full) {
  const Box box(map, &block, to, byte, row);
  memset(&block.shared_memory[box.address], -1, box.map.box_bytes());
  this_cluster.loads.emplace_back([box, landed = &twin_of(full, block)] {
    box.each_unit(
        [](char *shared, const char *global) { global ? memcpy(shared, global, 16) : memset(shared, 0, 16); });
    landed->count(0, -int(box.map.box_bytes()));
  });
}

}  // namespace

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned /*cudaVersion*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult * /*driverStatus*/) {
  const PFN_cuTensorMapEncodeTiled_v12000 encoder = encode;
  const bool found = strcmp(symbol, "cuTensorMapEncodeTiled") == 0 && !emulated_fault("no-tensor-maps");
  *funcPtr = found ? reinterpret_cast<void *>(encoder) : nullptr;
  return cudaSuccess;
}

#if CUDART_VERSION < 12050
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult *driverStatus) {
  return cudaGetDriverEntryPointByVersion(symbol, funcPtr, CUDART_VERSION, flags, driverStatus);
}
#endif

void Mbarrier::count(int arrivals, int more_bytes) {
  RULE(parity <= 1, "an mbarrier is initialised before it is used");
  RULE(pending >= arrivals, "an mbarrier gets no more arrivals than its phase has");
  pending -= arrivals;
  bytes += more_bytes;
  if (pending || bytes) return;
  pending = expected;
  parity ^= 1;
}

void Mbarrier::arrive_in_block(int rank) { twin_of(*this, this_cluster.blocks.at(rank)).arrive(); }

void Mbarrier::wait(int phase) {
  RULE(parity <= 1, "an mbarrier is initialised before it is used");
  while (parity == (phase & 1)) wait_for_change(&parity);
}

void tma_load(void *to, const CUtensorMap &map, int byte, int row, Mbarrier &full) {
  start_load(*this_thread->block, to, map, byte, row, full);
}

void tma_multicast(void *to, const CUtensorMap &map, int byte, int row, Mbarrier &full, uint16_t block_mask) {
  for (unsigned rank = 0; block_mask >> rank; ++rank)
    if (block_mask >> rank & 1) start_load(this_cluster.blocks.at(rank), to, map, byte, row, full);
}

void tma_store(const CUtensorMap &map, int byte, int row, const void *from) {
  for (unsigned lane = 0; lane < 32; ++lane)
    RULE(!warp_thread(lane).has_unpublished_writes,
         "a fence lies between a write to shared memory and the store that reads it");
  this_thread->stores.open.emplace_back([box = Box(map, this_thread->block, from, byte, row)] {
    box.each_unit([](const char *shared, char *global) {
      if (global) memcpy(global, shared, 16);
    });
  });
}

void tma_wait_stores() {
  for (auto &groups = this_thread->stores.committed; !groups.empty(); groups.pop_front())
    for (const auto &store : groups.front()) store();
}
