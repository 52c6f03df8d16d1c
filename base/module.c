#include "base/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

bd_status bd_module_load(const char *file, const char *symbol, const void **out) {
  char folder[PATH_MAX] = "", path[2 * PATH_MAX];
  if (!strchr(file, '/') && readlink("/proc/self/exe", folder, sizeof folder - 1) > 0) strrchr(folder, '/')[1] = '\0';
  snprintf(path, sizeof path, "%s%s", folder, file);
  *out = NULL;
  if (!bd_file_exists(path)) return BD_OK;
  void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (module) *out = dlsym(module, symbol);
  return *out ? BD_OK : bd_fail(BD_ERR_IO, "cannot load %s", dlerror());
}
