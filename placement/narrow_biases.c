#include "placement/passes.h"

bd_status bd_narrow_biases(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend) {
  if (!backend->narrows_bias) return BD_OK;
  for (bd_node *node = bd_nodes(graph); node < bd_nodes(graph) + bd_node_count(graph); node++) {
    if (node->op != BD_OP_LINEAR) continue;
    bd_value_info bias = *bd_info(graph, node->in[BD_BIAS]);
    const bd_call call = bd_local_call(graph, node, mesh, bounds);
    if (bias.role != BD_WEIGHT_VALUE || bias.recipe.make || !backend->narrows_bias(backend, &call)) continue;
    bias.dtype = call.out[0].dtype;
    node->in[BD_BIAS] = bd_add_value(graph, bias); /* Other nodes may read the one in fp32. */
  }
  return graph->status;
}
