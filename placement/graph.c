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
  if (value) return (bd_value_info *)graph->values.data + bd_untagged(value) - 1;
  none = (bd_value_info){.name = "nothing"};
  return &none;
}

bool bd_is_result(const bd_graph *graph, bd_value value) {
  for (int i = 0; i < graph->result_count; i++)
    if (graph->results[i] == value) return true;
  return false;
}

/* A batch's rows are dealt in equal shares, of which the last ones may fall short. */
static bd_range share_of(const bd_dim *dim, int64_t length, int parts, int part) {
  if (dim->symbol == BD_FIXED) return bd_shard(length, dim->unit, parts, part);
  const int64_t each = bd_ceil_div(length, parts), begin = bd_min(part * each, length);
  return (bd_range){begin, bd_min(each, length - begin)};
}

bd_tensor bd_local_tensor(const bd_value_info *value, const bd_mesh *mesh, const bd_sizes *sizes) {
  bd_tensor tensor = {.dtype = value->dtype, .dims = value->dims, .fixed_scale = value->fixed_scale};
  for (int d = 0; d < value->dims; d++) {
    const bd_dim *dim = &value->shape[d];
    tensor.shape[d] = dim->size + (dim->symbol == BD_SHARDS ? mesh->size[BD_TENSOR_AXIS] : sizes->of[dim->symbol]);
    for (bd_axis axis = dim->symbol == BD_FIXED ? BD_DATA_AXIS : BD_TENSOR_AXIS; axis < BD_AXES; axis++) {
      if (d != bd_split_dim(value->placement[axis])) continue;
      const bd_range own = share_of(dim, tensor.shape[d] / dim->blocks, mesh->size[axis], mesh->index[axis]);
      tensor.shape[d] = own.count * dim->blocks;
      tensor.origin[d] += own.begin;
    }
  }
  return tensor;
}

bd_tensor bd_local_operand(const bd_value_info *value, bd_op op, bd_slot slot, const bd_mesh *mesh,
                           const bd_sizes *sizes) {
  const bd_tensor tensor = bd_local_tensor(value, mesh, sizes);
  if (!tensor.dims) return tensor;
  for (int t = 0; t < BD_TERMS; t++)
    if (slot == bd_term_rows[t]) return (bd_tensor){.dtype = tensor.dtype, 1, {bd_elements(&tensor)}};
  if (tensor.dims == 2 || !(bd_operations[op].view & 1U << slot)) return tensor;
  const int last = tensor.dims - 1;
  return (bd_tensor){.dtype = tensor.dtype, 2, {bd_row_count(&tensor), tensor.shape[last]}, {0, tensor.origin[last]}};
}

bd_call bd_local_call(const bd_graph *graph, const bd_node *node, const bd_mesh *mesh, const bd_sizes *sizes) {
  bd_call call = {.op = node->op, .attributes = node->attributes};
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++)
    call.in[slot] = bd_local_operand(bd_info(graph, node->in[slot]), node->op, slot, mesh, sizes);
  for (int i = 0; i < BD_OUTPUTS; i++)
    call.out[i] = bd_local_operand(bd_info(graph, node->out[i]), node->op, BD_X, mesh, sizes);
  return call;
}
