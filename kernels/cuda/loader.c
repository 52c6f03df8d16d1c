#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

static bd_status find_beside_executable(char path[PATH_MAX]) {
  char executable[PATH_MAX];
  if (!realpath("/proc/self/exe", executable))
    return bd_fail(BD_ERR_DEVICE, "/proc/self/exe: %s; set BERT_DIST_CUDA_MODULE", strerror(errno));
  const int folder = (int)(strrchr(executable, '/') - executable);
  snprintf(path, PATH_MAX, "%.*s/libbert_dist_cuda.so", folder, executable);
  if (access(path, F_OK) == 0) return BD_OK;
  return bd_fail(BD_ERR_DEVICE,
                 "this host has an NVIDIA GPU, but this build has no CUDA module (%s): "
                 "install the CUDA toolkit and NCCL and build again, or pass --device cpu",
                 path);
}

bd_status bd_cuda_find(const bd_cuda_module **out) {
  *out = NULL;
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && !*visible) return BD_OK;

  char beside[PATH_MAX];
  const char *path = getenv("BERT_DIST_CUDA_MODULE");
  if (!path || !*path) {
    if (!host_has_gpu()) return BD_OK;
    BD_CHECK(find_beside_executable(beside));
    path = beside;
  }

  /* Never closed: CUDA and NCCL leave threads and exit handlers behind. */
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const bd_cuda_module *module = library ? dlsym(library, "bd_cuda_module_entry") : NULL;
  if (!module)
    return bd_fail(BD_ERR_DEVICE, "cannot load the CUDA module: %s; --device cpu runs without it", dlerror());

  int count = 0;
  BD_CHECK(module->count_devices(&count));
  if (count > 0) *out = module;
  if (count == 0 && !visible && host_has_gpu())
    return bd_fail(
        BD_ERR_DEVICE,
        "this host has an NVIDIA GPU, but CUDA finds none: check the driver with nvidia-smi, or pass --device cpu");
  return BD_OK;
}
