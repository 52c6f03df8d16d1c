/* Runs a loaded program: binds this batch's sizes, and walks the list. */
#include <inttypes.h>

#include "base/clock.h"
#include "placement/program.h"

static bd_tensor bound_tensor(const bd_program *program, bd_value value) {
  bd_tensor tensor = bd_local_tensor(bd_info(program->graph, value), &program->mesh, &program->sizes);
  tensor.data = program->activations + program->offsets[value];
  return tensor;
}

static void bind(const bd_program *program, const bd_node *node, bd_call *call) {
  for (int slot = 0; slot < BD_SLOTS; slot++)
    if (node->in[slot] && bd_info(program->graph, node->in[slot])->role != BD_WEIGHT_VALUE)
      call->in[slot] = bound_tensor(program, node->in[slot]);
  for (int i = 0; i < BD_OUTPUTS && node->out[i]; i++) call->out[i] = bound_tensor(program, node->out[i]);
  call->workspace = program->activations + program->workspace_offset;
}

static bool is_read_in(const bd_graph *graph, bd_value value, bd_slot first, bd_slot last) {
  for (int step = 0; step < bd_node_count(graph); step++)
    for (bd_slot slot = first; slot <= last; slot++)
      if (bd_nodes(graph)[step].in[slot] == value) return true;
  return false;
}

static bd_status feed_input(const bd_program *program, bd_feed feed) {
  bd_backend *backend = program->backend;
  if (!is_read_in(program->graph, feed.input, 0, BD_SLOTS - 1)) return BD_OK;
  const bd_tensor input = bound_tensor(program, feed.input);
  BD_CHECK(backend->device->upload(backend->device, input.data, feed.data, bd_bytes(&input)));
  if (!backend->begin_batch || !is_read_in(program->graph, feed.input, BD_OFFSETS, BD_OFFSETS)) return BD_OK;
  return backend->begin_batch(backend, feed.data, input.shape[0] - 1);
}

static bd_status run_step(bd_backend *backend, bd_collectives *collectives, const bd_call *call) {
  const bd_tensor *x = &call->in[BD_X];
  switch (call->op) {
    case BD_OP_ALL_REDUCE:
      return collectives->all_reduce(collectives, call->out[0].data, x->data, bd_elements(x), x->dtype);
    case BD_OP_ALL_GATHER:
      return collectives->all_gather(collectives, call->out[0].data, x->data, bd_elements(x), x->dtype);
    default: return backend->kernels[call->op].run(backend, call);
  }
}

bd_status bd_program_run(bd_program *program, bd_collectives *collectives, const bd_sizes *sizes, const bd_feed *feeds,
                         int feed_count) {
  for (int symbol = 0; symbol < BD_SYMBOLS; symbol++)
    if (sizes->of[symbol] > program->bounds.of[symbol])
      return bd_fail(BD_ERR_USAGE, "a batch has a size of %" PRId64 ", where the program allows %" PRId64,
                     sizes->of[symbol], program->bounds.of[symbol]);
  program->sizes = *sizes;
  for (int i = 0; i < feed_count; i++) BD_CHECK(feed_input(program, feeds[i]));

  double before = bd_now();
  for (int step = 0; step < bd_node_count(program->graph); step++) {
    bd_call *call = &program->calls[step];
    bind(program, &bd_nodes(program->graph)[step], call);
    BD_CHECK(run_step(program->backend, collectives, call));
    const double after = bd_now();
    program->seconds[call->op] += after - before;
    before = after;
  }
  return BD_OK;
}

bd_tensor bd_program_result(const bd_program *program, int index) {
  return bound_tensor(program, program->graph->results[index]);
}

bd_status bd_program_fetch(const bd_program *program, int index, void *out) {
  bd_device *device = program->backend->device;
  const bd_tensor result = bd_program_result(program, index);
  return device->download(device, out, result.data, bd_bytes(&result));
}
