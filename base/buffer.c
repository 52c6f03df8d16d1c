#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *bd_buffer_reserve(bd_buffer *buffer, size_t bytes) {
  if (buffer->failed) return NULL;
  if (!buffer->data || buffer->capacity - buffer->size < bytes) {
    const size_t capacity = bd_max(buffer->size + bytes, 2 * buffer->capacity + 64);
    char *data = realloc(buffer->data, capacity);
    buffer->failed = !data;
    if (!data) return NULL;
    buffer->data = data;
    buffer->capacity = capacity;
  }
  return buffer->data + buffer->size;
}

void bd_buffer_append(bd_buffer *buffer, const void *bytes, size_t size) {
  void *end = bd_buffer_reserve(buffer, size);
  if (!end || !size) return;
  memcpy(end, bytes, size);
  buffer->size += size;
}

void bd_buffer_printf(bd_buffer *buffer, const char *format, ...) {
  for (size_t room = 128; bd_buffer_reserve(buffer, room);) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = vsnprintf(buffer->data + buffer->size, room, format, arguments);
    va_end(arguments);
    if (size < room) {
      buffer->size += size;
      return;
    }
    room = size + 1;
  }
}

void bd_buffer_free(bd_buffer *buffer) {
  free(buffer->data);
  *buffer = (bd_buffer){0};
}
