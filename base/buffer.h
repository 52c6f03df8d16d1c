/* A growing run of bytes. A zeroed bd_buffer is empty and ready.
 * It remembers a failed allocation, so a series of appends needs one check, at its end. */
#pragma once

#include "base/status.h"

BD_BEGIN_C

typedef struct {
  char *data;
  size_t size, capacity;
  bool failed;
} bd_buffer;

/* Room for `bytes` past `size`, which the caller then advances. NULL once memory has run out. */
void *bd_buffer_reserve(bd_buffer *buffer, size_t bytes);

void bd_buffer_append(bd_buffer *buffer, const void *bytes, size_t size);

/* Leaves a NUL after the text, outside `size`. */
void bd_buffer_printf(bd_buffer *buffer, const char *format, ...) BD_PRINTF(2);

static inline bd_status bd_buffer_status(const bd_buffer *buffer) {
  return buffer->failed ? bd_fail(BD_ERR_MEMORY, "out of memory beyond %zu bytes", buffer->size) : BD_OK;
}

void bd_buffer_free(bd_buffer *buffer);

BD_END_C
