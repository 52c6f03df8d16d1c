/* All of CUDA and NCCL is in one module, loaded on demand, so that the same build runs where they are absent. */
#pragma once

#include "kernels/backend.h"

BD_BEGIN_C

enum { BD_GPU_OF_RANK = -1 };

/* The module exports one of these, named bd_cuda_module_entry. */
typedef struct {
  /* Local. With no driver or no card it gives 0; a card that cannot be used is an error. */
  bd_status (*count_devices)(int *count);
  /* Collective over `world`, and every rank returns the same status. Takes the visible GPU of this
   * index or, with BD_GPU_OF_RANK, that of the caller's rank on its host. If ranks share a GPU, one of them gives a
   * notice. The back end starts on the plain path. */
  bd_status (*open)(const bd_group *world, int index, bd_backend **out);
} bd_cuda_module;

/* Its name, or the path that the user gave. */
const char *bd_cuda_module_file(void);

/* Local. Gives the module if this rank has a usable GPU, and NULL if the host has none. A GPU that is present but
 * cannot be used, because of its driver, its age or a build without CUDA, is an error that says which. */
bd_status bd_cuda_find(const bd_cuda_module **out);

BD_END_C
