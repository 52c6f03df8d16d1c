/* A model as values and the nodes between them, in running order. Layers build it through ops.h;
 * bd_place and bd_fuse rewrite it; a program runs it. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "bert_dist/ops.h"
#include "placement/mesh.h"
#include "placement/operation.h"

/* Sizes that each run binds. They count what one replica holds, so the data axis cuts only fixed dimensions.
 * A dimension's length is its symbol's value plus its size. */
typedef enum { BD_FIXED, BD_TOKENS, BD_SEQUENCES, BD_MASKS, BD_SHARDS, BD_SYMBOLS } bd_symbol;

/* BD_FIXED stays 0, and BD_SHARDS comes from the mesh. */
typedef struct {
  int64_t of[BD_SYMBOLS];
} bd_sizes;

static inline int64_t bd_parts_of(const bd_dim *dim) { return dim->size / dim->blocks / dim->unit; }

/* A value is an index into its graph's values. Outside of nodes and results, it has the graph's tag above these bits.
 */
enum { BD_INDEX_BITS = 22 };
static inline bd_value bd_untagged(bd_value value) { return value & ((1 << BD_INDEX_BITS) - 1); }

typedef struct bd_value_info bd_value_info;

/* Writes a slice of a stored tensor densely to `out`, in `dtype`. With `out` NULL, only checks that it could. */
typedef struct {
  bd_status (*read)(void *source, const char *name, const bd_slice *slice, bd_dtype dtype, void *out);
  void *source;
  /* Optional. Says whose slices are read next, and whether an earlier stage reads that weight too. */
  void (*announce)(void *source, const bd_value_info *weight, bool repeats);
} bd_weight_reader;

/* For a weight that is worked out at load. `make` writes this rank's share; with `out` NULL, it only checks. */
typedef struct {
  bd_status (*make)(const bd_value_info *weight, const bd_tensor *share, bd_weight_reader reader, void *out);
  float parameters[2];
  const void *context; /* outlives the graph */
  bool is_rewrite;     /* A pass made it for one back end, from the model's own weights, which it reads in fp32. */
} bd_recipe;

/* Writes a share of a weight, from its recipe or else from the reader, in the share's type. */
bd_status bd_read_share(bd_weight_reader reader, const bd_value_info *weight, const bd_tensor *share, void *out);

struct bd_value_info {
  const char *name;
  enum { BD_ACTIVATION_VALUE, BD_INPUT_VALUE, BD_WEIGHT_VALUE } role;
  bd_dtype dtype;
  int dims;
  bd_dim shape[BD_MAX_DIMS];
  bd_sbp placement[BD_AXES]; /* Where both axes split one dimension, the data axis cuts first. */
  int stage;                 /* of an activation, once placed; inputs and weights are on every stage that reads them */
  bd_dtype summand_dtype;    /* while P: 16 bits if it was made from such operands, which is how it then travels */
  float fixed_scale;         /* of an activation in e4m3, unless each row has its own */
  bd_recipe recipe;
  bd_value smallest_table; /* of an input: among those whose rows it names */
  bd_precision precision;  /* of the scope that declared a matrix */
};

typedef struct {
  bd_op op;
  int stage;
  bd_axis axis;   /* of a conversion */
  uint64_t fused; /* the bd_op_bit of each operation that was merged into it */
  bd_attributes attributes;
  bd_value in[BD_SLOTS], out[BD_OUTPUTS];
} bd_node;

enum { BD_MAX_RESULTS = 16 };

/* A zeroed graph is empty. It keeps its first error, so the lines that build it need no checks. */
struct bd_graph {
  bd_status status;
  const char *message;     /* of a builder's error */
  int tag, stages, shards; /* all 0 unless the library's caller builds it */
  bd_arena names;
  bd_buffer values, nodes;
  bd_value results[BD_MAX_RESULTS];
  int result_count;
  bool is_sealed;     /* A program points into it, so builders may only ask. */
  bool splits_tokens; /* sequence parallelism: between products, a rank may keep only its share of the tokens */
  bool sums_in_fp32;  /* the summands of 16-bit products travel unrounded */
};

void bd_graph_free(bd_graph *graph);

bd_value bd_add_value(bd_graph *graph, bd_value_info info);
void bd_add_node(bd_graph *graph, bd_node node);

/* Valid until the next value is added. For no value, it has no dimensions. */
bd_value_info *bd_info(const bd_graph *graph, bd_value value);

/* Counting "none". */
static inline int bd_value_count(const bd_graph *graph) {
  return (int)(graph->values.size / sizeof(bd_value_info)) + 1;
}
static inline int bd_node_count(const bd_graph *graph) { return (int)(graph->nodes.size / sizeof(bd_node)); }
static inline bd_node *bd_nodes(const bd_graph *graph) { return (bd_node *)graph->nodes.data; }

bool bd_is_result(const bd_graph *graph, bd_value value);

/* This rank's share, with no data. */
bd_tensor bd_local_tensor(const bd_value_info *value, const bd_mesh *mesh, const bd_sizes *sizes);

/* The same, as the kernel of `op` sees it in `slot`, or with BD_X as its result. */
bd_tensor bd_local_operand(const bd_value_info *value, bd_op op, bd_slot slot, const bd_mesh *mesh,
                           const bd_sizes *sizes);

/* The node with this rank's shares, with no data. */
bd_call bd_local_call(const bd_graph *graph, const bd_node *node, const bd_mesh *mesh, const bd_sizes *sizes);
