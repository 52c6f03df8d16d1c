/* Which placements an operation takes and gives. Each dimension of its operands has a label, as in einsum, and along
 * one axis of the mesh the operation is whole or is split by one label. Operands that have that label are then split
 * along it, and the others are whole. A result that has it is split too; one that lacks it is a partial sum. */
#pragma once

#include "placement/graph.h"

typedef struct {
  bd_sbp in[BD_SLOTS], out[BD_OUTPUTS];
} bd_signature;

enum { BD_MOST_SIGNATURES = BD_MOST_RULES * (2 * BD_MAX_DIMS + 1) };

/* The ways in which `node` can run along `axis` as `operation`, with the whole one first. Gives their number. */
int bd_signatures(const bd_graph *graph, const bd_node *node, const bd_operation *operation, const bd_mesh *mesh,
                  bd_axis axis, bd_signature out[BD_MOST_SIGNATURES]);

/* The step that turns one placement into another. */
bd_op bd_conversion(bd_sbp from, bd_sbp to);
