/* Packs buffers into one block, so that those alive at the same time do not overlap. */
#pragma once

#include "base/status.h"

enum { BD_BUFFER_ALIGNMENT = 256 };

typedef struct {
  size_t bytes;
  int first_step, last_step; /* both included */
  size_t offset;             /* the result */
} bd_lifetime;

bd_status bd_assign_offsets(bd_lifetime *buffers, int count, size_t *total_bytes);
