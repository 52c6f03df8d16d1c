/* The environment variables that say where the hub and its cache are, with huggingface_hub's meanings. */
#pragma once

#include "base/arena.h"

typedef struct {
  const char *cache;
  const char *endpoint;     /* with no final slash */
  const char *certificates; /* a file of authorities, or NULL for the system's */
  long stall_seconds;       /* how long a transfer may stand still */
  bool offline;
} bd_hub_settings;

bd_status bd_hub_settings_read(bd_arena *arena, bd_hub_settings *out);

/* NULL if there is none. It is safe to put in a header. */
bd_status bd_hub_token(bd_arena *arena, const char **out);
