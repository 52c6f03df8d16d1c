/* One rank's share of a graph, as a flat list of kernel calls over two fixed blocks: weights and activations. */
#pragma once

#include "kernels/backend.h"
#include "placement/graph.h"

typedef struct {
  const bd_graph *graph; /* its nodes are the steps */
  bd_backend *backend;
  bd_mesh mesh;
  bd_sizes bounds;
  size_t weight_bytes, activation_bytes;
  double seconds[BD_OP_COUNT]; /* spent in all runs so far; for a GPU, only in queueing the work */

  bd_arena arena;
  bd_call *calls;         /* by step */
  size_t *packed_offsets; /* by step, within `weights` */
  size_t *offsets;        /* by value, within `weights` or `activations` */
  size_t workspace_offset;
  char *weights, *activations;
  bd_sizes sizes; /* of the present run */
} bd_program;

/* Places and fuses `graph`, prepares its kernels, and plans its memory, but allocates neither block.
 * The graph and the back end outlive the program, which is freed also after a failure. */
bd_status bd_program_compile(bd_program *program, bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds,
                             bd_backend *backend);

/* Allocates both blocks, and reads this rank's slice of each weight, one at a time. */
bd_status bd_program_load(bd_program *program, bd_weight_reader reader);

/* Accepts a zeroed program, and leaves one. */
void bd_program_free(bd_program *program);

typedef struct {
  bd_value input;
  const int32_t *data;
} bd_feed;

/* Collective over the tensor axis, whose ranks all give the same sizes and feeds; `collectives` may be NULL if that
 * axis has one rank.  Inputs that no step reads are not copied. The work may still be queued on return. */
bd_status bd_program_run(bd_program *program, bd_collectives *collectives, const bd_sizes *sizes, const bd_feed *feeds,
                         int feed_count);

/* The last run's result number `index`, where it lies on the device. */
bd_tensor bd_program_result(const bd_program *program, int index);

/* Waits for that result and copies it to host memory. */
bd_status bd_program_fetch(const bd_program *program, int index, void *out);

static inline bool bd_is_collective(bd_op op) { return op == BD_OP_ALL_REDUCE || op == BD_OP_ALL_GATHER; }
