/* A GPU's paths: ways to go faster than its plain kernels, each taken only where it has proved right and faster. */
#pragma once

#include "kernels/backend.h"

BD_BEGIN_C

/* In the order in which they are tried. */
typedef enum {
  BD_PATH_TUNED_ALGORITHMS,
  BD_PATH_GRAPHS,
  BD_PATH_DEPENDENT_LAUNCH,
  BD_PATH_DOUBLE_BUFFERS,
  BD_PATH_HOPPER_GEMM,
  BD_PATH_DEFERRED_NORMS,
  BD_PATH_TILE_128X192,
  BD_PATH_TILE_192X128,
  BD_PATH_TILE_128X128,
  BD_PATH_TILE_64X128,
  BD_PATH_COPY_STREAMS,
  BD_GPU_PATHS
} bd_gpu_path;

/* A bit for each path. The plain path is the empty set. */
typedef uint32_t bd_path_set;

#define BD_ONLY(path) ((bd_path_set)1 << (path))
#define BD_TILE_PATHS (BD_ONLY(BD_PATH_TILE_64X128 + 1) - BD_ONLY(BD_PATH_TILE_128X192))
#define BD_HOPPER_PATHS (BD_ONLY(BD_PATH_HOPPER_GEMM) | BD_ONLY(BD_PATH_DEFERRED_NORMS) | BD_TILE_PATHS)

/* cuBLASLt's fastest algorithm for each GEMM that was timed. The bytes are good for one version of the library. */
typedef struct {
  uint64_t count;
  struct {
    uint64_t problem, algorithm[8];
  } of[32];
} bd_algorithm_table;

typedef struct {
  bd_path_set paths;
  /* Of those, the ones that no verdict stands behind. A forced tile is used at every size, and forced algorithms are
   * timed when they are first needed, and join the table. */
  bd_path_set forced;
  bd_algorithm_table algorithms;
  uint64_t key; /* stands for the card and the model that it was made for */
} bd_path_choice;

/* What a GPU's back end adds to bd_backend. All calls are local. */
struct bd_gpu {
  int index; /* among the visible ones */
  int multiprocessors;
  char kind[320]; /* the card, and the versions of CUDA and cuBLAS */
  bd_path_set offered;
  bd_path_choice choice;

  /* These two want no program or link on the back end. Paths that the card does not offer are left out. */
  bd_status (*use_paths)(bd_backend *backend, const bd_path_choice *choice);
  /* Frees the card of the whole process, until the next use_paths. */
  bd_status (*vacate)(bd_backend *backend);
  /* Waits for the queue, and gives the time since the last call by the card's clock. */
  bd_status (*lap)(bd_backend *backend, double *seconds);
};

/* "graphs", "hopper-gemm" and so on. */
const char *bd_gpu_path_name(bd_gpu_path path);

/* Appends the names, with `quote` around each and `separator` between them. */
void bd_describe_paths(bd_buffer *out, bd_path_set paths, const char *quote, const char *separator);

/* The path and what it builds on. */
bd_path_set bd_path_with_needs(bd_gpu_path path);

typedef struct {
  bd_path_set forced, forbidden;
} bd_path_override;

/* From BERT_DIST_PATHS. */
bd_status bd_read_path_override(bd_path_override *out);

BD_END_C
