/* Carries out the steps that the planner inserts: cuts a value into each peer's piece, transfers, and joins. */
#pragma once

#include "placement/graph.h"
#include "placement/links.h"

/* Which of a rank's links a collective uses. */
static inline int bd_link_of(const bd_node *node) { return node->op == BD_OP_SEND ? BD_STAGE_LINK : (int)node->axis; }

typedef struct {
  const bd_graph *graph;
  const bd_node *node;
  const bd_mesh *mesh;
  const bd_sizes *sizes;
  const bd_call *call;  /* with its data, except in bd_conversion_bytes */
  bd_range *ranges;     /* room for two for each rank of the link */
  bd_transfer transfer; /* from start to finish */
} bd_converter;

size_t bd_conversion_workspace(const bd_graph *graph, const bd_node *node, const bd_call *call);

/* What this rank sends to others. */
uint64_t bd_conversion_bytes(bd_converter *converter);

bd_status bd_conversion_start(bd_converter *converter, bd_device *device, const bd_links *links, int lane);
bd_status bd_conversion_finish(bd_converter *converter, bd_device *device, const bd_links *links, int lane);
