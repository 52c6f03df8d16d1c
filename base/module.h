/* Optional parts whose libraries are large or may be absent. */
#pragma once

#include "base/file.h"

BD_BEGIN_C

/* A path that leads to the running executable, also if that was started as an argument of ld.so. */
const char *bd_own_program(void);

/* A name with no slash is sought beside the executable or library, then where modules are installed. */
bool bd_module_find(const char *file, bd_path path);

/* Finds and loads `file`, and gives the address of `symbol`. It gives NULL without failing if there is no such file.
 * A module stays loaded. */
bd_status bd_module_load(const char *file, const char *symbol, const void **out);

BD_END_C
