#include "base/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* The kernel gives no interpreter's address when the interpreter itself is what it ran. */
const char *bd_own_program(void) {
  return getauxval(AT_BASE) ? "/proc/self/exe"
                            : (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
}

/* Of the shared library that holds this code, or "" for an executable. */
static const char *own_library(void) {
  Dl_info symbol;
  struct link_map *object;
  return dladdr1((void *)own_library, &symbol, (void **)&object, RTLD_DL_LINKMAP) ? object->l_name : "";
}

/* Both places are relative to this code's own file, so that an installation can be moved. */
bool bd_module_find(const char *file, bd_path path) {
  const char *library = own_library();
  if (strchr(file, '/')) return bd_path_printf(path, "%s", file) == BD_OK && bd_file_exists(path);
  char self[PATH_MAX];
  if (!realpath(*library ? library : bd_own_program(), self)) return false;
  const char *const places[] = {"", *library ? "bert_dist/" : BD_MODULES_FROM_COMMAND};
  for (size_t i = 0; i < BD_COUNT(places); i++) {
    const bd_status status = bd_path_printf(path, "%.*s%s%s", (int)(bd_base_name(self) - self), self, places[i], file);
    if (status == BD_OK && bd_file_exists(path)) return true;
  }
  return false;
}

bd_status bd_module_load(const char *file, const char *symbol, const void **out) {
  bd_path path;
  const char *library = own_library();
  *out = NULL;
  if (!bd_module_find(file, path)) return BD_OK;
  /* A module calls back into the library, which its own caller may have loaded privately. */
  if (*library) dlopen(library, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (module) *out = dlsym(module, symbol);
  return *out ? BD_OK : bd_fail(BD_ERR_IO, "cannot load %s", dlerror());
}
