/* What the passes that follow bd_fuse ask about a graph. */
#pragma once

#include "kernels/backend.h"
#include "placement/graph.h"

typedef struct {
  bd_graph *graph;
  const bd_mesh *mesh;
  const bd_sizes *bounds;
  const bd_backend *backend;
} bd_rewriter;

/* The library's caller may lend memory that is not aligned, or refit a weight without those that it is folded with. */
static inline bool bd_may_fuse_epilogues(const bd_graph *graph, const bd_backend *backend) {
  return backend->defers_norm && !graph->tag;
}

static inline bd_node *bd_nodes_end(const bd_rewriter *r) { return bd_nodes(r->graph) + bd_node_count(r->graph); }

/* NULL for an input or a weight. */
bd_node *bd_producer_of(const bd_rewriter *r, bd_value value);

/* Nothing reads "no value". */
int bd_reads_of(const bd_node *node, bd_value value);
bool bd_has_one_reader(const bd_rewriter *r, bd_value value);

/* Whether the back end would take this node. */
bool bd_accepted(const bd_rewriter *r, const bd_node *node);

/* Later nodes move up. */
void bd_remove_node(const bd_rewriter *r, bd_node *node);
