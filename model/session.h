/* What a model runs on: the user's options, the ranks and, once asked for, each rank's back end. */
#pragma once

#include "kernels/paths.h"
#include "model/numerics.h"
#include "model/options.h"

typedef struct {
  bd_model_options options;
  bd_group world;
  int threads;
  bd_backend *backend;
  bd_path_override path_override; /* of a GPU */
  bool qualifies;                 /* Its work is large enough to wait for qualification. */
  bool borrows_gpu;               /* The process has other things on the card. */
  bd_numerics numerics;           /* once resolved */
  bd_numerics yardstick;          /* what an 8-bit job checks itself against */
  size_t rank_memory;             /* what this rank may fill on its device */
} bd_session;

/* Collective. Opens the same kind of back end on all ranks. */
bd_status bd_session_open_backend(bd_session *session);

/* Collective. Fails, naming the first rank that differs from rank 0, unless all give the same `value`. */
bd_status bd_require_same(const bd_group *group, uint64_t value, const char *what);
