#include "model/cost.h"

#include <math.h>

typedef struct {
  const bd_graph *graph;
  const bd_rates *rates;
  bd_mesh mesh; /* of a stage's first rank, whose share is the largest */
  int64_t length;
  int lanes;
  bd_sizes sizes[BD_LANES];
  double crowding, interruption; /* factors on time */
} walk;

int bd_shape_lanes(const bd_model *model, bd_batch_shape shape, bd_sizes sizes[BD_LANES]) {
  const int lanes = (int)bd_min(model->program.lanes, shape.rows);
  for (int lane = 0; lane < lanes; lane++) {
    const int64_t rows = bd_shard(shape.rows, 1, lanes, lanes - 1 - lane).count;
    sizes[lane] = (bd_sizes){.of = {[BD_TOKENS] = rows * shape.length,
                                    [BD_SEQUENCES] = rows,
                                    [BD_MASKS] = model->task == BD_FILL_MASK ? rows : 0}};
  }
  return lanes;
}

static double bytes_moved(const bd_call *call) {
  size_t bytes = bd_bytes(&call->out[0]) + bd_bytes(&call->out[1]);
  for (int t = 0; t < BD_TERMS; t++) bytes += bd_bytes_read(call, bd_terms[t]);
  return (double)bytes;
}

static double kernel_seconds(const walk *w, const bd_call *call) {
  const bd_kernel_rates *rates = &w->rates->kernels;
  const bd_attributes *a = &call->attributes;
  const bd_operation *operation = &bd_operations[call->op];
  if (operation->cost == BD_COSTS_NOTHING || bd_is_empty(call)) return 0;
  if (operation->cost == BD_COSTS_GEMM && bd_present(&call->in[BD_WEIGHT])) {
    const bd_curve *curve = a->activation == BD_IDENTITY ? &rates->product : &rates->activated_product;
    return rates->launch +
           (double)bd_elements(&call->in[BD_WEIGHT]) * bd_curve_at(curve, (double)bd_row_count(&call->in[BD_X]));
  }
  if (operation->cost != BD_COSTS_ATTENTION) return rates->launch + bd_curve_at(&rates->row_wise, bytes_moved(call));
  const double keys = (double)(bd_min(a->reach_back, w->length / 2) + bd_min(a->reach_ahead, w->length / 2));
  return rates->launch + (double)bd_elements(&call->out[0]) * bd_curve_at(&rates->attention, keys);
}

static int source_stage(const walk *w, const bd_node *node) { return bd_info(w->graph, node->in[BD_X])->stage; }

/* The most peers that any rank has on other hosts in this step. */
static int count_far_peers(const walk *w, const bd_node *node) {
  const int tp = w->mesh.size[BD_TENSOR_AXIS], replica = tp * w->mesh.stages, per_host = w->rates->ranks_per_host;
  const int ranks = (int)bd_min(w->mesh.size[BD_DATA_AXIS], per_host) * replica; /* then the pattern repeats */
  const int from = bd_stage_rank(&w->mesh, w->mesh.stage) * tp;
  int most = 0;
  for (int first = 0; first < ranks; first += replica)
    for (int rank = first + from; rank < first + from + tp; rank++) {
      const int host = rank / per_host * per_host;
      const int other_stage = node->stage == w->mesh.stage ? source_stage(w, node) : node->stage;
      const bd_range peers = node->op == BD_OP_SEND
                                 ? (bd_range){rank - from + bd_stage_rank(&w->mesh, other_stage) * tp, 1}
                                 : (bd_range){first + from, tp};
      const int64_t near = bd_min(peers.begin + peers.count, host + per_host) - bd_max(peers.begin, host);
      most = (int)bd_max(most, peers.count - bd_max(near, 0));
    }
  return most;
}

typedef struct {
  double whole, exposed;
} transfer_time;

/* A rank deals with its peers one after another, as in a ring. */
static transfer_time transfer_seconds(const walk *w, const bd_node *node, const bd_call *call) {
  const int tp = w->mesh.size[BD_TENSOR_AXIS], far = count_far_peers(w, node);
  const bool sends = node->op == BD_OP_SEND;
  const int peers[BD_DISTANCES] = {(sends ? 1 : tp - 1) - far, far};
  /* An exchange is timed as a send, one way. An all-to-all goes both ways, as an all-gather does. */
  const bd_transfer_kind kind = node->op == BD_OP_ALL_TO_ALL ? BD_GATHER_ALL : bd_operations[node->op].transfer;
  const double piece = (double)bd_bytes(&call->in[BD_X]) / (sends || node->op == BD_OP_ALL_GATHER ? 1 : tp);
  transfer_time time = {0};
  for (bd_distance distance = 0; distance < BD_DISTANCES; distance++) {
    time.whole += peers[distance] * w->interruption * bd_curve_at(&w->rates->links[distance].whole[kind], piece);
    time.exposed += peers[distance] * w->interruption * bd_curve_at(&w->rates->links[distance].exposed[kind], piece);
  }
  return time;
}

typedef struct {
  double now, link_free;
  double compute, arrival; /* the latter is the time to receive from earlier stages */
  struct {
    int next_node;
    double done, exposed; /* of its transfer */
  } lanes[BD_LANES];
} timeline;

/* As in the executor, a lane finishes its transfer and then runs until it has started another. False at its end. */
static bool take_turn(const walk *w, int lane, timeline *t) {
  __typeof__(*t->lanes) *l = &t->lanes[lane];
  t->now = fmax(t->now + l->exposed, l->done);
  l->exposed = 0;
  while (l->next_node < bd_node_count(w->graph)) {
    const bd_node *node = &bd_nodes(w->graph)[l->next_node++];
    const bool is_here = node->stage == w->mesh.stage;
    if (!is_here && (node->op != BD_OP_SEND || source_stage(w, node) != w->mesh.stage)) continue;
    const bd_call call = bd_local_call(w->graph, node, &w->mesh, &w->sizes[lane]);
    if (bd_operations[node->op].cost != BD_COSTS_TRANSFER) {
      const double seconds = kernel_seconds(w, &call) * w->crowding * w->interruption;
      t->now += seconds;
      t->compute += seconds;
      continue;
    }
    const transfer_time time = transfer_seconds(w, node, &call);
    l->done = t->link_free = fmax(t->now, t->link_free) + time.whole;
    l->exposed = time.exposed;
    if (node->op == BD_OP_SEND && is_here) t->arrival += time.whole;
    return true;
  }
  return false;
}

bd_cost bd_predict(const bd_model *model, const bd_rates *rates, bd_batch_shape shape) {
  const bd_mesh *mesh = &model->mesh;
  const int ranks = mesh->size[BD_DATA_AXIS] * mesh->size[BD_TENSOR_AXIS] * mesh->stages;
  /* On a full host, ranks take turns with each other and with other processes. One that is interrupted holds up its
   * whole tensor group. Links were timed with all ranks present, and kernels without those that had no cores. */
  const int tp = mesh->size[BD_TENSOR_AXIS];
  const double fullness = (double)bd_min(ranks, rates->ranks_per_host) / rates->room;
  walk w = {&model->graph,
            rates,
            bd_mesh_of(ranks, 0, tp, mesh->stages),
            shape.length,
            .crowding = fmax(fullness, 1),
            .interruption = fullness < 1 ? 1 : 1 + tp * rates->kernels.interrupted};
  w.lanes = bd_shape_lanes(model, shape, w.sizes);
  /* The first stage is idle while a lone batch is in the later ones. */
  const bd_distance first_stage = ranks / mesh->size[BD_DATA_AXIS] > rates->ranks_per_host;
  bd_cost cost = {.latency = mesh->stages > 1 ? rates->links[first_stage].waking : 0};
  for (w.mesh.stage = 0; w.mesh.stage < mesh->stages; w.mesh.stage++) {
    timeline t = {0};
    for (bool busy = true; busy;) {
      busy = false;
      for (int lane = 0; lane < w.lanes; lane++) busy |= take_turn(&w, lane, &t);
    }
    cost.latency += t.now - t.arrival; /* which the sender has counted */
    if (t.now > cost.period) cost = (bd_cost){cost.latency, t.now, t.compute, t.now - t.compute};
  }
  return cost;
}
