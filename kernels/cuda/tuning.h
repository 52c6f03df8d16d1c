/* Chooses among cuBLASLt's algorithms by timing them. */
#pragma once

#include "kernels/cuda/context.h"

enum { BD_CUDA_CANDIDATES = 8 };

typedef struct {
  bd_text problem; /* bytes that are the same wherever one choice is to serve */
  const cublasLtMatmulHeuristicResult_t *candidates;
  int count;
  /* Queues the product. Doing so again does no harm. */
  cublasStatus_t (*queue)(const void *context, const cublasLtMatmulAlgo_t *algorithm);
  const void *context;
} bd_cuda_race;

/* Gives the choice in the card's table, or else the first candidate. If the path is forced, it first waits for the
 * stream, and runs the race that the table lacks. */
bd_status bd_cuda_fastest_algorithm(bd_cuda *cuda, const bd_cuda_race *race, cublasLtMatmulAlgo_t *out);
