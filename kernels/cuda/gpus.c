/* Which GPU each rank takes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/context.h"
#include "kernels/cuda/module.h"

enum { OLDEST_GENERATION = 8, MAX_GPUS = 64 };
enum { TWO_WIDE_BUFFERS_BYTES = 2 * 3 * BD_ATTENTION_STAGE_ROWS * 128 * 2 }; /* of 16-bit heads of 128 */

/* The visible GPUs that are new enough. An index differs between ranks that see different GPUs; a UUID does not. */
typedef struct {
  int count, index[MAX_GPUS], bus_place[MAX_GPUS];
  cudaUUID_t uuid[MAX_GPUS];
} gpu_list;

static bd_status count_visible(int *count) {
  const cudaError_t error = cudaGetDeviceCount(count);
  if (error == cudaSuccess) return BD_OK;
  *count = 0;
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (error == cudaErrorNoDevice || (error == cudaErrorInsufficientDriver && driver == 0)) return BD_OK;
  if (error != cudaErrorInsufficientDriver) return bd_cuda_status(error, "list the GPUs");
  return bd_fail(BD_ERR_DEVICE,
                 "the NVIDIA driver supports CUDA %d.%d, but this build needs CUDA %d: "
                 "update the driver, build with an older toolkit, or pass --device cpu",
                 driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
}

static bd_status describe(int index, struct cudaDeviceProp *card) {
  return bd_cuda_status(cudaGetDeviceProperties(card, index), "describe a GPU");
}

static bd_status list_gpus(gpu_list *gpus) {
  gpus->count = 0;
  int visible;
  BD_CHECK(count_visible(&visible));
  struct cudaDeviceProp card;
  for (int index = 0; index < visible && gpus->count < MAX_GPUS; index++) {
    BD_CHECK(describe(index, &card));
    if (card.major < OLDEST_GENERATION) continue;
    gpus->index[gpus->count] = index;
    gpus->bus_place[gpus->count] = (card.pciDomainID & 0xffff) << 13 | card.pciBusID << 5 | card.pciDeviceID;
    gpus->uuid[gpus->count++] = card.uuid;
  }
  if (visible > 0 && gpus->count == 0)
    return bd_fail(BD_ERR_DEVICE,
                   "%s has compute capability %d.%d, and %d.0 is the oldest that works; pass --device cpu", card.name,
                   card.major, card.minor, OLDEST_GENERATION);
  return BD_OK;
}

bd_status bd_cuda_count_gpus(int *count) {
  gpu_list gpus;
  const bd_status status = list_gpus(&gpus);
  *count = gpus.count;
  return status;
}

static bd_path_set paths_of(const struct cudaDeviceProp *card) {
  bd_path_set paths = BD_ONLY(BD_PATH_TUNED_ALGORITHMS) | BD_ONLY(BD_PATH_GRAPHS) | BD_ONLY(BD_PATH_COPY_STREAMS);
  /* Later cards run code made for sm_80, which does not wait for the previous kernel. */
  if (card->major == 9) paths |= BD_HOPPER_PATHS | BD_ONLY(BD_PATH_DEPENDENT_LAUNCH);
  if (card->sharedMemPerBlockOptin >= TWO_WIDE_BUFFERS_BYTES) paths |= BD_ONLY(BD_PATH_DOUBLE_BUFFERS);
  return paths;
}

static void name_kind(bd_cuda *cuda) {
  int driver = 0, runtime = 0;
  cudaDriverGetVersion(&driver);
  cudaRuntimeGetVersion(&runtime);
  snprintf(cuda->gpu.kind, sizeof cuda->gpu.kind, "%s, %d multiprocessors, driver %d, runtime %d, cuBLAS %zu",
           cuda->backend.description, cuda->multiprocessors, driver, runtime, cublasLtGetVersion());
}

static bd_status take_gpu(bd_cuda *cuda, int local_rank, int index, gpu_list *gpus, cudaUUID_t *uuid) {
  BD_CHECK(list_gpus(gpus));
  if (gpus->count == 0) return bd_fail(BD_ERR_DEVICE, "no GPU is visible");
  cuda->gpu.index = cuda->stream.gpu = index == BD_GPU_OF_RANK ? gpus->index[local_rank % gpus->count] : index;
  struct cudaDeviceProp card;
  BD_CHECK(describe(cuda->stream.gpu, &card));
  *uuid = card.uuid;
  memcpy(cuda->backend.gpu_id, &card.uuid, sizeof cuda->backend.gpu_id);
  cuda->capability = 10 * card.major + card.minor;
  cuda->gpu.multiprocessors = cuda->multiprocessors = card.multiProcessorCount;
  cuda->beside_nccl = cuda->multiprocessors - (int)bd_min(bd_nccl_multiprocessors(), cuda->multiprocessors / 3);
  cuda->gpu.offered = paths_of(&card);
  snprintf(cuda->backend.description, sizeof cuda->backend.description, "%.100s, sm_%d%d, %zu GiB", card.name,
           card.major, card.minor, card.totalGlobalMem >> 30);
  name_kind(cuda);
  return BD_OK;
}

static int occurrences(const cudaUUID_t *uuids, int count, const cudaUUID_t *uuid) {
  int found = 0;
  for (int i = 0; i < count; i++) found += memcmp(&uuids[i], uuid, sizeof *uuid) == 0;
  return found;
}

/* Collective. MIG slices differ in their UUID, but NCCL knows a GPU by its place on the bus. */
static bool shares_a_card(const bd_group *host, const gpu_list *gpus) {
  if (host->size == 1) return false;
  bd_group card = bd_group_split(host, gpus->bus_place[host->rank % gpus->count]);
  const bool shared = card.size > 1;
  bd_group_free(&card);
  return shared;
}

/* Collective. `taken` has room for the whole job. */
static void survey(bd_cuda *cuda, const bd_group *world, const bd_group *host, const gpu_list *gpus,
                   const cudaUUID_t *mine, cudaUUID_t *taken) {
  bd_gpu_layout layout = {.rank = world->rank, .one_host = host->size == world->size};
  layout.shared = bd_sum(world, shares_a_card(host, gpus)) > 0;
  bd_gather_all(host, mine, taken, sizeof *mine);
  for (int rank = 0; rank < host->size; rank++)
    layout.peers_hidden |= !occurrences(gpus->uuid, gpus->count, &taken[rank]);

  bd_gather_all(world, mine, taken, sizeof *mine);
  int distinct = 0;
  for (int rank = 0; rank < world->size; rank++) distinct += !occurrences(taken, rank, &taken[rank]);
  layout.shared |= distinct < world->size;
  if (distinct < world->size && world->rank == 0)
    bd_notice("%d ranks share %d GPU%s, which is slow: one rank for each GPU is fastest", world->size, distinct,
              distinct == 1 ? "" : "s");
  cuda->layout = layout;
  cuda->ranks_on_gpu = occurrences(taken, world->size, mine);
}

bd_status bd_cuda_choose_gpu(bd_cuda *cuda, const bd_group *world, int index) {
  bd_group host = bd_group_on_host(world);
  gpu_list gpus = {0};
  cudaUUID_t mine, *taken = calloc(world->size, sizeof *taken);
  const bd_status local = taken ? take_gpu(cuda, host.rank, index, &gpus, &mine)
                                : bd_fail(BD_ERR_MEMORY, "out of memory while choosing a GPU");
  const bd_status status = bd_agree(world, local);
  if (local == BD_OK && status == BD_OK) survey(cuda, world, &host, &gpus, &mine, taken);
  free(taken);
  bd_group_free(&host);
  return status;
}
