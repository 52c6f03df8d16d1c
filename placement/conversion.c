#include "placement/conversion.h"

/* A tensor that is whole along the step's axis, as `runs` runs of `length` elements. A peer's share of `split` is one
 * stretch of each run. If there are several runs, pieces are gathered in the workspace, one peer's after another. */
typedef struct {
  const bd_tensor *whole;
  const bd_value_info *split;
  int dim; /* negative if there is nothing to cut */
  int64_t runs, length, inner;
} cut;

static cut cut_of(const bd_tensor *whole, const bd_value_info *split, bd_axis axis) {
  cut c = {whole, split, bd_split_dim(split->placement[axis]), 1, bd_elements(whole), 1};
  if (c.dim < 0) return c;
  c.runs = split->shape[c.dim].blocks;
  for (int d = 0; d < c.dim; d++) c.runs *= whole->shape[d];
  for (int d = c.dim + 1; d < whole->dims; d++) c.inner *= whole->shape[d];
  c.length = whole->shape[c.dim] / split->shape[c.dim].blocks * c.inner;
  return c;
}

static cut outgoing(const bd_graph *graph, const bd_node *node, const bd_call *call) {
  return cut_of(&call->in[BD_X], bd_info(graph, node->out[0]), node->axis);
}

static cut incoming(const bd_graph *graph, const bd_node *node, const bd_call *call) {
  return cut_of(&call->out[0], bd_info(graph, node->in[BD_X]), node->axis);
}

static bool is_staged(const cut *c) { return c->runs > 1; }

size_t bd_conversion_workspace(const bd_graph *graph, const bd_node *node, const bd_call *call) {
  const cut out = outgoing(graph, node, call), in = incoming(graph, node, call);
  if (node->op == BD_OP_SEND || !bd_is_collective(node->op) || !(is_staged(&out) || is_staged(&in))) return 0;
  return bd_bytes(out.whole) + bd_bytes(in.whole);
}

static bd_range stretch_of(const bd_converter *converter, const cut *c, int peer) {
  if (c->dim < 0) return (bd_range){0, c->length};
  bd_mesh theirs = *converter->mesh;
  theirs.index[converter->node->axis] = peer;
  const bd_tensor share = bd_local_tensor(c->split, &theirs, converter->sizes);
  return (bd_range){(share.origin[c->dim] - c->whole->origin[c->dim]) * c->inner,
                    share.shape[c->dim] / c->split->shape[c->dim].blocks * c->inner};
}

/* NCCL is fastest on equal pieces, so shares of a batch's rows travel with the spare rows that make them equal. */
static bool travels_padded(const bd_converter *converter, const cut *c) {
  return c->dim == 0 && c->split->shape[0].symbol != BD_FIXED && converter->node->op != BD_OP_ALL_TO_ALL;
}

static bd_range piece_of(const bd_converter *converter, const cut *c, int peer) {
  const bd_range stretch = stretch_of(converter, c, travels_padded(converter, c) ? 0 : peer);
  if (travels_padded(converter, c)) return (bd_range){peer * stretch.count, stretch.count};
  return (bd_range){c->runs * stretch.begin, c->runs * stretch.count};
}

static void find_place(const bd_converter *converter, int *rank, int *size) {
  const bool between_stages = converter->node->op == BD_OP_SEND;
  *size = between_stages ? converter->mesh->stages : converter->mesh->size[converter->node->axis];
  *rank = between_stages ? bd_stage_rank(converter->mesh, converter->mesh->stage)
                         : converter->mesh->index[converter->node->axis];
}

static void describe_send(bd_converter *converter) {
  const bd_range all = {0, bd_elements(&converter->call->in[BD_X])};
  const int from = bd_info(converter->graph, converter->node->in[BD_X])->stage, to = converter->node->stage;
  for (int i = 0; i < 2 * converter->mesh->stages; i++) converter->ranges[i] = (bd_range){0};
  if (converter->mesh->stage == from) converter->transfer.sent[bd_stage_rank(converter->mesh, to)] = all;
  if (converter->mesh->stage == to) converter->transfer.received[bd_stage_rank(converter->mesh, from)] = all;
}

static void describe_transfer(bd_converter *converter) {
  int rank, size;
  find_place(converter, &rank, &size);
  const bd_op op = converter->node->op;
  const bd_tensor *x = &converter->call->in[BD_X];
  converter->transfer = (bd_transfer){bd_operations[op].transfer,   x->dtype,          x->data,
                                      converter->call->out[0].data, converter->ranges, converter->ranges + size,
                                      converter->call->overlaps};
  if (op == BD_OP_SEND) return describe_send(converter);
  const cut out = outgoing(converter->graph, converter->node, converter->call),
            in = incoming(converter->graph, converter->node, converter->call);
  for (int peer = 0; peer < size; peer++) {
    converter->transfer.received[peer] = piece_of(converter, &in, peer);
    converter->transfer.sent[peer] = op == BD_OP_ALL_REDUCE   ? bd_shard(bd_elements(x), 1, size, peer)
                                     : op == BD_OP_ALL_GATHER ? (bd_range){0, piece_of(converter, &in, rank).count}
                                                              : piece_of(converter, &out, peer);
  }
}

uint64_t bd_conversion_bytes(bd_converter *converter) {
  if (!bd_is_collective(converter->node->op)) return 0;
  int rank, size;
  find_place(converter, &rank, &size);
  describe_transfer(converter);
  return bd_transfer_bytes(&converter->transfer, rank, size);
}

static bd_status move_piece(const bd_converter *converter, bd_device *device, const cut *c, int peer, char *piece,
                            bool out_of_whole) {
  const size_t element = bd_dtype_size(c->whole->dtype);
  const bd_range stretch = stretch_of(converter, c, peer);
  const bd_strided dense = {piece, stretch.count * element},
                   spread = {(char *)c->whole->data + stretch.begin * element, c->length * element};
  return device->copy(device, out_of_whole ? dense : spread, out_of_whole ? spread : dense, dense.stride, c->runs);
}

static bd_status move_pieces(const bd_converter *converter, bd_device *device, const cut *c, char *staged,
                             bool out_of_whole) {
  for (int peer = 0; peer < converter->mesh->size[converter->node->axis]; peer++) {
    char *piece = staged + piece_of(converter, c, peer).begin * bd_dtype_size(c->whole->dtype);
    BD_CHECK(move_piece(converter, device, c, peer, piece, out_of_whole));
  }
  return BD_OK;
}

/* A whole value becomes the first rank's summand, and a share becomes its own rank's. */
static bd_status convert_locally(const bd_converter *converter, bd_device *device) {
  const int rank = converter->mesh->index[converter->node->axis];
  const cut out = outgoing(converter->graph, converter->node, converter->call),
            in = incoming(converter->graph, converter->node, converter->call);
  if (converter->node->op == BD_OP_KEEP_SHARE) return move_piece(converter, device, &out, rank, in.whole->data, true);
  BD_CHECK(device->zero(device, in.whole->data, bd_bytes(in.whole)));
  return in.dim < 0 && rank ? BD_OK : move_piece(converter, device, &in, rank, out.whole->data, false);
}

bd_status bd_conversion_start(bd_converter *converter, bd_device *device, const bd_links *links, int lane) {
  if (!bd_is_collective(converter->node->op)) return convert_locally(converter, device);
  describe_transfer(converter);
  if (converter->call->workspace_bytes) {
    const cut out = outgoing(converter->graph, converter->node, converter->call),
              in = incoming(converter->graph, converter->node, converter->call);
    if (is_staged(&out)) converter->transfer.from = converter->call->workspace;
    if (is_staged(&out)) BD_CHECK(move_pieces(converter, device, &out, converter->call->workspace, true));
    if (is_staged(&in)) converter->transfer.to = (char *)converter->call->workspace + bd_bytes(out.whole);
  }
  bd_collectives *collectives = links->collectives[bd_link_of(converter->node)];
  return collectives->start(collectives, lane, &converter->transfer);
}

bd_status bd_conversion_finish(bd_converter *converter, bd_device *device, const bd_links *links, int lane) {
  if (!bd_is_collective(converter->node->op)) return BD_OK;
  bd_collectives *collectives = links->collectives[bd_link_of(converter->node)];
  BD_CHECK(collectives->finish(collectives, lane, &converter->transfer));
  if (converter->transfer.to == converter->call->out[0].data) return BD_OK;
  const cut in = incoming(converter->graph, converter->node, converter->call);
  return move_pieces(converter, device, &in, converter->transfer.to, false);
}
