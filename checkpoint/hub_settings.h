/* The environment variables that say where the hub and its cache are, with huggingface_hub's meanings. */
#pragma once

#include "base/arena.h"

typedef struct {
  const char *caches[2]; /* A model is looked for in each, and a new one goes into the first. */
  size_t cache_count;
  const char *address;  /* of the hub, with no final slash. It may hold a password, so it is never shown. */
  const char *endpoint; /* the same without a user or password */
  const char *certificate_file, *certificate_folder; /* of authorities; NULL for the system's */
  long stall_seconds;                                /* how long a transfer may stand still */
  long answer_seconds; /* how long the hub may take to describe a file; 0 if the user has not said */
  bool offline, avoids_links;
} bd_hub_settings;

bd_status bd_hub_settings_read(bd_arena *arena, bd_hub_settings *out);

/* NULL if there is none. It is safe to put in a header. */
bd_status bd_hub_token(bd_arena *arena, const char **out);
