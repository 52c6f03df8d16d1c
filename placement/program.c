/* From a graph to its calls and its memory plan. */
#include "placement/program.h"

#include "kernels/names.h"
#include "placement/describe.h"
#include "placement/memory.h"
#include "placement/passes.h"

static bd_status refuse(const bd_program *program, const bd_node *node) {
  bd_buffer operand = {0};
  bd_describe_value(&operand, bd_info(program->graph, node->in[node->in[BD_WEIGHT] ? BD_WEIGHT : BD_X]));
  bd_set_error("the %s back end has no %s for %.*s; another --dtype may work", program->backend->name,
               bd_op_name(node->op), (int)operand.size, operand.data);
  bd_buffer_free(&operand);
  return BD_ERR_MODEL;
}

static bd_status prepare_calls(bd_program *program) {
  for (int step = 0; step < bd_node_count(program->graph); step++) {
    const bd_node *node = &bd_nodes(program->graph)[step];
    const bd_kernel *kernel = &program->backend->kernels[node->op];
    bd_call *call = &program->calls[step];
    *call = bd_local_call(program->graph, node, &program->mesh, &program->bounds);
    if (bd_is_collective(node->op)) continue;
    if (!kernel->run || (kernel->accepts && !kernel->accepts(call))) return refuse(program, node);
    if (kernel->prepare) BD_CHECK(kernel->prepare(program->backend, call));
  }
  return BD_OK;
}

static size_t take_weight_bytes(bd_program *program, size_t bytes) {
  const size_t offset = program->weight_bytes;
  program->weight_bytes = bd_round_up(offset + bytes, BD_BUFFER_ALIGNMENT);
  return offset;
}

/* A packed weight belongs to its step. A plain one is stored once, however many steps read it. */
static bd_status plan_weights(bd_program *program) {
  bool *planned;
  BD_CHECK(BD_NEW(&program->arena, planned, bd_value_count(program->graph)));
  for (int step = 0; step < bd_node_count(program->graph); step++) {
    const bd_call *call = &program->calls[step];
    for (int slot = 0; slot < BD_SLOTS; slot++) {
      const bd_value value = bd_nodes(program->graph)[step].in[slot];
      if (bd_info(program->graph, value)->role != BD_WEIGHT_VALUE) continue;
      if (slot == BD_WEIGHT && call->packed_bytes) {
        program->packed_offsets[step] = take_weight_bytes(program, call->packed_bytes);
      } else if (!planned[value]) {
        program->offsets[value] = take_weight_bytes(program, bd_bytes(&call->in[slot]));
        planned[value] = true;
      }
    }
  }
  return BD_OK;
}

static size_t buffer_bytes(const bd_program *program, bd_value value) {
  bd_tensor tensor = bd_local_tensor(bd_info(program->graph, value), &program->mesh, &program->bounds);
  if (tensor.dims == 2) tensor.shape[0] = bd_round_up(tensor.shape[0], BD_ROW_MULTIPLE);
  return bd_bytes(&tensor);
}

/* The entry of "no value" stands for the workspace. */
static void find_lifetimes(const bd_program *program, bd_lifetime *lives) {
  const bd_graph *graph = program->graph;
  const int steps = bd_node_count(graph);
  for (bd_value value = 1; value < bd_value_count(graph); value++)
    if (bd_info(graph, value)->role == BD_INPUT_VALUE) lives[value].bytes = buffer_bytes(program, value);
  for (int step = 0; step < steps; step++) {
    const bd_node *node = &bd_nodes(graph)[step];
    for (int slot = 0; slot < BD_SLOTS; slot++) lives[node->in[slot]].last_step = step;
    for (int i = 0; i < BD_OUTPUTS && node->out[i]; i++)
      lives[node->out[i]] = (bd_lifetime){buffer_bytes(program, node->out[i]), step, step, 0};
    lives[0].bytes = bd_max(lives[0].bytes, program->calls[step].workspace_bytes);
  }
  lives[0].last_step = steps;
  for (int i = 0; i < graph->result_count; i++) lives[graph->results[i]].last_step = steps;
}

static bd_status plan_activations(bd_program *program) {
  const bd_graph *graph = program->graph;
  bd_lifetime *lives;
  BD_CHECK(BD_NEW(&program->arena, lives, bd_value_count(graph)));
  find_lifetimes(program, lives);
  /* Only its all-reduce can read a partial value, so the sum takes over its buffer. */
  const bd_node *const begin = bd_nodes(graph), *const end = begin + bd_node_count(graph);
  for (const bd_node *node = begin; node < end; node++) {
    if (node->op != BD_OP_ALL_REDUCE) continue;
    lives[node->in[BD_X]].last_step = lives[node->out[0]].last_step;
    lives[node->out[0]].bytes = 0;
  }
  BD_CHECK(bd_assign_offsets(lives, bd_value_count(graph), &program->activation_bytes));
  for (const bd_node *node = begin; node < end; node++)
    if (node->op == BD_OP_ALL_REDUCE) lives[node->out[0]].offset = lives[node->in[BD_X]].offset;

  program->workspace_offset = lives[0].offset;
  for (bd_value value = 1; value < bd_value_count(graph); value++)
    if (bd_info(graph, value)->role != BD_WEIGHT_VALUE) program->offsets[value] = lives[value].offset;
  return BD_OK;
}

bd_status bd_program_compile(bd_program *program, bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds,
                             bd_backend *backend) {
  *program = (bd_program){.graph = graph, .backend = backend, .mesh = *mesh, .bounds = *bounds};
  BD_CHECK(bd_place(graph, mesh));
  BD_CHECK(bd_fuse(graph, mesh, bounds, backend));
  BD_CHECK(BD_NEW(&program->arena, program->calls, bd_node_count(graph)));
  BD_CHECK(BD_NEW(&program->arena, program->packed_offsets, bd_node_count(graph)));
  BD_CHECK(BD_NEW(&program->arena, program->offsets, bd_value_count(graph)));
  BD_CHECK(prepare_calls(program));
  BD_CHECK(plan_weights(program));
  return plan_activations(program);
}

void bd_program_free(bd_program *program) {
  bd_backend *backend = program->backend;
  if (!backend) return;
  for (int step = 0; program->calls && step < bd_node_count(program->graph); step++) {
    const bd_call *call = &program->calls[step];
    if (call->state) backend->kernels[call->op].release(backend, call->state);
  }
  backend->device->release(backend->device, program->weights, program->weight_bytes);
  backend->device->release(backend->device, program->activations, program->activation_bytes);
  bd_arena_free(&program->arena);
  *program = (bd_program){0};
}
