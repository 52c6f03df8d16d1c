/* Whole reads and writes. `path` names the file in errors. */
#pragma once

#include "base/arena.h"

BD_BEGIN_C

/* True also for a link whose target is gone, so that opening it reports the loss. */
bool bd_file_exists(const char *path);

/* Reads a regular file. A NUL follows the text. */
bd_status bd_file_read(bd_arena *arena, const char *path, bd_text *out);

/* Fails if the file ends early. */
bd_status bd_read_at(int descriptor, const char *path, void *to, size_t bytes, int64_t offset);

bd_status bd_write(int descriptor, const char *path, const void *from, size_t bytes);

BD_END_C
