#include "placement/passes.h"

static bd_status make_narrow(const bd_value_info *bias, const bd_tensor *share, bd_weight_reader reader, void *out) {
  bd_value_info stored = *bias;
  stored.recipe = (bd_recipe){0};
  bd_tensor wide = *share;
  wide.dtype = BD_F32;
  if (!out) return bd_read_share(reader, &stored, &wide, NULL);
  bd_buffer values = {0};
  if (!bd_buffer_reserve(&values, bd_bytes(&wide))) return bd_buffer_status(&values);
  const bd_status status = bd_read_share(reader, &stored, &wide, values.data);
  if (status == BD_OK) bd_convert(out, share->dtype, values.data, BD_F32, bd_elements(share));
  bd_buffer_free(&values);
  return status;
}

bd_status bd_narrow_biases(bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds, const bd_backend *backend) {
  if (!backend->narrows_bias) return BD_OK;
  for (bd_node *node = bd_nodes(graph); node < bd_nodes(graph) + bd_node_count(graph); node++) {
    if (node->op != BD_OP_LINEAR) continue;
    bd_value_info bias = *bd_info(graph, node->in[BD_BIAS]);
    const bd_call call = bd_local_call(graph, node, mesh, bounds);
    if (bias.role != BD_WEIGHT_VALUE || bias.recipe.make || !backend->narrows_bias(backend, &call)) continue;
    bias.dtype = call.out[0].dtype;
    bias.recipe = (bd_recipe){make_narrow, .is_rewrite = true};
    node->in[BD_BIAS] = bd_add_value(graph, bias); /* Other nodes may read the one in fp32. */
  }
  return graph->status;
}
