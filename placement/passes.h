/* The passes between a graph as layers wrote it and a program. They run in this order. */
#pragma once

#include "kernels/backend.h"
#include "placement/graph.h"

/* Replaces attention that is written out in primitive operations, unless one of its inner values has another use. */
bd_status bd_fuse_attention(bd_graph *graph, const bd_backend *backend);

/* Derives every activation's placement from the rules, and inserts the collectives that this needs.
 * The result depends on the mesh's sizes alone, so all ranks get the same one. */
bd_status bd_place(bd_graph *graph, const bd_mesh *mesh);

/* Merges neighbouring nodes wherever the back end accepts the result. Never merges across a collective. */
bd_status bd_fuse(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend);

/* Gives a fixed scale to the e4m3 results of attention and of GEMMs, in a post-norm model, where the back end can. */
void bd_fix_scales(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend);
bool bd_has_fixed_scales(const bd_graph *graph);

/* Moves residuals and norms into the products around them, as operations.h describes, where the back end can. */
bd_status bd_defer_norms(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend);

/* Loads a constant bias in the type that its kernel wants, which saves a cast in every run. */
bd_status bd_narrow_biases(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend);
