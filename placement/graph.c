#include "placement/graph.h"

void bd_graph_free(bd_graph *graph) {
  bd_arena_free(&graph->names);
  bd_buffer_free(&graph->values);
  bd_buffer_free(&graph->nodes);
  *graph = (bd_graph){0};
}

static bool append(bd_graph *graph, bd_buffer *list, const void *item, size_t size) {
  if (graph->status != BD_OK) return false;
  bd_buffer_append(list, item, size);
  graph->status = bd_buffer_status(list);
  return graph->status == BD_OK;
}

bd_value bd_add_value(bd_graph *graph, bd_value_info info) {
  return append(graph, &graph->values, &info, sizeof info) ? bd_value_count(graph) - 1 : 0;
}

void bd_add_node(bd_graph *graph, bd_node node) { append(graph, &graph->nodes, &node, sizeof node); }

bd_value_info *bd_info(const bd_graph *graph, bd_value value) {
  static _Thread_local bd_value_info none;
  if (value) return (bd_value_info *)graph->values.data + value - 1;
  none = (bd_value_info){.name = "nothing"};
  return &none;
}

bool bd_is_result(const bd_graph *graph, bd_value value) {
  for (int i = 0; i < graph->result_count; i++)
    if (graph->results[i] == value) return true;
  return false;
}

bd_tensor bd_local_tensor(const bd_value_info *value, const bd_mesh *mesh, const bd_sizes *sizes) {
  const int shards = mesh->size[BD_TENSOR_AXIS];
  bd_tensor tensor = {.dtype = value->dtype, .dims = value->dims};
  for (int d = 0; d < value->dims; d++) {
    const bd_dim *dim = &value->shape[d];
    tensor.shape[d] = dim->size + (dim->symbol == BD_SHARDS ? shards : sizes->of[dim->symbol]);
    if (d != bd_split_dim(value->placement[BD_TENSOR_AXIS])) continue;
    const bd_range own = bd_shard(tensor.shape[d] / dim->blocks, dim->unit, shards, mesh->index[BD_TENSOR_AXIS]);
    tensor.shape[d] = own.count * dim->blocks;
    tensor.origin[d] = own.begin;
  }
  return tensor;
}

bd_call bd_local_call(const bd_graph *graph, const bd_node *node, const bd_mesh *mesh, const bd_sizes *sizes) {
  bd_call call = {.op = node->op, .attributes = node->attributes};
  for (int slot = 0; slot < BD_SLOTS; slot++)
    call.in[slot] = bd_local_tensor(bd_info(graph, node->in[slot]), mesh, sizes);
  for (int i = 0; i < BD_OUTPUTS; i++) call.out[i] = bd_local_tensor(bd_info(graph, node->out[i]), mesh, sizes);
  return call;
}
