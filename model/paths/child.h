/* The process that tries a GPU's paths. A trap or a hang ends its CUDA context, and not the rank's. */
#pragma once

#include <sys/types.h>

#include "model/paths/messages.h"

/* Zeroed, there is none. */
typedef struct {
  pid_t pid;
  int socket;
} bd_child;

/* Starts the child if there is none, and sends it a message. If it dies or overruns, the reply says so. */
bd_path_reply bd_child_ask(bd_child *child, const void *message, size_t bytes, double deadline_seconds);

/* Returns once the child has left the card. */
void bd_child_stop(bd_child *child);
