#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/module.h"
#include "kernels/cuda/module.h"

/* Loading CUDA's libraries takes a while, and a host with no card should not pay for it. */
static bool host_has_gpu(void) {
  if (access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0) return true; /* WSL has no NVIDIA device nodes. */
  glob_t nodes;
  if (glob("/dev/nvidia[0-9]*", 0, NULL, &nodes) != 0) return false;
  bool found = false;
  /* EPERM is a scheduler's cgroup saying that the card belongs to another job. */
  for (size_t i = 0; i < nodes.gl_pathc; i++) found |= access(nodes.gl_pathv[i], R_OK) == 0 || errno != EPERM;
  globfree(&nodes);
  return found;
}

static const char own_module[] = "libbert_dist_cuda.so";

const char *bd_cuda_module_file(void) {
  const char *file = getenv("BERT_DIST_CUDA_MODULE");
  return file && *file ? file : own_module;
}

bd_status bd_cuda_find(const bd_cuda_module **out) {
  *out = NULL;
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && !*visible) return BD_OK;

  const char *file = bd_cuda_module_file();
  if (file == own_module && !host_has_gpu()) return BD_OK;
  const bd_cuda_module *module;
  if (bd_module_load(file, "bd_cuda_module_entry", (const void **)&module) != BD_OK)
    return bd_fail(BD_ERR_DEVICE, "%s; --device cpu runs without the CUDA module", bd_error());
  if (!module)
    return bd_fail(
        BD_ERR_DEVICE,
        "this host has an NVIDIA GPU, but this build has no CUDA module (%s): "
        "install the package bert-dist-cuda, build again with the CUDA toolkit and NCCL, or pass --device cpu",
        file);

  int count = 0;
  BD_CHECK(module->count_devices(&count));
  if (count > 0) *out = module;
  if (count == 0 && !visible && host_has_gpu())
    return bd_fail(
        BD_ERR_DEVICE,
        "this host has an NVIDIA GPU, but CUDA finds none: check the driver with nvidia-smi, or pass --device cpu");
  return BD_OK;
}
