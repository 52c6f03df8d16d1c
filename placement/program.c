/* From a graph to its calls and its memory plan. */
#include "placement/program.h"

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

static bool runs_here(const bd_program *program, const bd_node *node) {
  return node->stage == program->mesh.stage ||
         (node->op == BD_OP_SEND && bd_info(program->graph, node->in[BD_X])->stage == program->mesh.stage);
}

static bd_status prepare_step(bd_program *program, bd_step *step) {
  const bd_node *node = step->node;
  const bd_kernel *kernel = &program->backend->kernels[node->op];
  bd_call *call = &step->call;
  *call = bd_local_call(program->graph, node, &program->mesh, &program->bounds);
  if (bd_is_conversion(node->op)) call->workspace_bytes = bd_conversion_workspace(program->graph, node, call);
  if (!bd_has_kernel(node->op) || bd_is_empty(call)) return BD_OK;
  if (node->op == BD_OP_LINEAR && program->backend->packs_from)
    call->in[BD_WEIGHT].dtype = program->backend->packs_from(call);
  if (!bd_backend_takes(program->backend, call)) return refuse(program, node);
  return kernel->prepare ? kernel->prepare(program->backend, call) : BD_OK;
}

static bd_status list_steps(bd_program *program) {
  const bd_graph *graph = program->graph;
  for (bd_value value = 0; value < bd_value_count(graph); value++) program->storage[value].owner = value;
  for (const bd_node *node = bd_nodes(graph); node < bd_nodes(graph) + bd_node_count(graph); node++) {
    program->storage[node->in[BD_OFFSETS]].is_offsets = true;
    if (!runs_here(program, node)) continue;
    bd_step *step = &program->steps[program->step_count++];
    step->node = node;
    BD_CHECK(prepare_step(program, step));
    const bd_value host = node->op == BD_OP_RESHAPE ? node->in[BD_X] : node->op == BD_OP_JOIN ? node->in[BD_Y] : 0;
    if (host) program->storage[node->out[0]].owner = program->storage[host].owner;
  }
  return BD_OK;
}

size_t bd_buffer_bytes(const bd_tensor *tensor) {
  const int64_t width = tensor->dims > 1 ? tensor->shape[tensor->dims - 1] : 1;
  if (!bd_elements(tensor)) return 0;
  return bd_round_up(bd_elements(tensor) / width, BD_ROW_MULTIPLE) * bd_row_bytes(tensor->dtype, width);
}

static size_t buffer_bytes(const bd_program *program, bd_value value) {
  const bd_tensor tensor = bd_local_tensor(bd_info(program->graph, value), &program->mesh, &program->bounds);
  return bd_buffer_bytes(&tensor);
}

static size_t take_weight_bytes(bd_program *program, size_t bytes) {
  const size_t offset = program->weight_bytes;
  program->weight_bytes = bd_round_up(offset + bytes, BD_BUFFER_ALIGNMENT);
  return offset;
}

/* An earlier step that packs the same weight for the same call, as the parts of a serialised product do. */
static const bd_step *find_twin(const bd_program *program, const bd_step *step) {
  const bd_call *a = &step->call;
  for (const bd_step *other = program->steps; other < step; other++) {
    const bd_call *b = &other->call;
    if (other->node->in[BD_WEIGHT] == step->node->in[BD_WEIGHT] && a->op == b->op &&
        other->node->fused == step->node->fused && a->attributes.activation == b->attributes.activation &&
        a->attributes.precision == b->attributes.precision && a->out[0].dtype == b->out[0].dtype &&
        a->out[0].shape[0] == b->out[0].shape[0] && a->packed_bytes == b->packed_bytes)
      return other;
  }
  return NULL;
}

static void plan_weights(bd_program *program) {
  for (bd_step *step = program->steps; step < program->steps + program->step_count; step++)
    for (bd_slot slot = 0; slot < BD_SLOTS; slot++) {
      const bd_value value = step->node->in[slot];
      bd_storage *storage = &program->storage[value];
      if (bd_is_packed(step, slot)) {
        const bd_step *twin = find_twin(program, step);
        step->shares_packed = twin;
        step->packed_offset = twin ? twin->packed_offset : take_weight_bytes(program, step->call.packed_bytes);
        continue;
      }
      if (storage->first_reader) continue;
      storage->first_reader = step;
      if (bd_info(program->graph, value)->role == BD_WEIGHT_VALUE)
        storage->offset = take_weight_bytes(program, buffer_bytes(program, value));
    }
}

/* A value is alive from the first step that touches it to the last. The entry of "no value" is the workspace's. */
static void keep_alive(const bd_program *program, bd_lifetime *lives, bd_value value, int step) {
  const bd_value owner = program->storage[value].owner;
  const bd_value_info *info = bd_info(program->graph, owner);
  if (!value || info->role == BD_WEIGHT_VALUE) return;
  if (info->role == BD_ACTIVATION_VALUE && info->stage != program->mesh.stage) return;
  if (!lives[owner].bytes && info->role == BD_ACTIVATION_VALUE) lives[owner].first_step = step;
  lives[owner].bytes = bd_max(lives[owner].bytes, buffer_bytes(program, value));
  lives[owner].last_step = step;
}

static bd_status plan_activations(bd_program *program) {
  const bd_graph *graph = program->graph;
  bd_lifetime *lives;
  BD_CHECK(BD_NEW(&program->arena, lives, bd_value_count(graph)));
  for (int i = 0; i < program->step_count; i++) {
    const bd_step *step = &program->steps[i];
    for (int slot = 0; slot < BD_SLOTS; slot++) keep_alive(program, lives, step->node->in[slot], i);
    for (int out = 0; out < BD_OUTPUTS; out++) keep_alive(program, lives, step->node->out[out], i);
    lives[0].bytes = bd_max(lives[0].bytes, step->call.workspace_bytes);
  }
  lives[0].last_step = program->step_count;
  for (int i = 0; i < graph->result_count; i++) keep_alive(program, lives, graph->results[i], program->step_count);
  BD_CHECK(bd_assign_offsets(lives, bd_value_count(graph), &program->activation_bytes));

  program->workspace_offset = lives[0].offset;
  for (bd_value value = 1; value < bd_value_count(graph); value++)
    if (bd_info(graph, value)->role != BD_WEIGHT_VALUE) {
      program->storage[value].offset = lives[value].offset;
      program->storage[value].bytes = lives[value].bytes;
    }
  return BD_OK;
}

bd_status bd_program_compile(bd_program *program, bd_graph *graph, const bd_mesh *mesh, const bd_sizes *bounds,
                             bd_backend *backend) {
  *program = (bd_program){.graph = graph, .backend = backend, .mesh = *mesh, .bounds = *bounds, .lanes = 1};
  /* Then no rank's share of a smaller batch is larger than its share of this one. */
  for (int symbol = 0; symbol < BD_SYMBOLS; symbol++)
    program->bounds.of[symbol] = bd_round_up(bounds->of[symbol], mesh->size[BD_TENSOR_AXIS]);
  BD_CHECK(bd_fuse_attention(graph, backend));
  BD_CHECK(bd_place(graph, mesh));
  BD_CHECK(bd_fuse(graph, mesh, &program->bounds, backend));
  bd_fix_scales(graph, mesh, &program->bounds, backend);
  BD_CHECK(bd_defer_norms(graph, mesh, &program->bounds, backend));
  BD_CHECK(bd_narrow_biases(graph, mesh, &program->bounds, backend));
  BD_CHECK(BD_NEW(&program->arena, program->steps, bd_node_count(graph)));
  BD_CHECK(BD_NEW(&program->arena, program->storage, bd_value_count(graph)));
  const int longest_link = bd_max(mesh->stages, bd_max(mesh->size[BD_DATA_AXIS], mesh->size[BD_TENSOR_AXIS]));
  for (int lane = 0; lane < BD_LANES; lane++)
    BD_CHECK(BD_NEW(&program->arena, program->ranges[lane], 2 * longest_link));
  BD_CHECK(list_steps(program));
  plan_weights(program);
  return plan_activations(program);
}

void bd_program_add_lane(bd_program *program) {
  program->activation_bytes += program->activation_bytes / program->lanes;
  program->lanes++;
}

void bd_program_free(bd_program *program) {
  bd_backend *backend = program->backend;
  if (!backend) return;
  for (int i = 0; i < program->step_count; i++) {
    const bd_call *call = &program->steps[i].call;
    if (call->state) backend->kernels[call->op].release(backend, call->state);
  }
  bd_replays_free(&program->replays, backend->device);
  backend->device->release(backend->device, program->weights, program->weight_bytes);
  backend->device->release(backend->device, program->activations, program->activation_bytes);
  bd_buffer_free(&program->filled_input);
  bd_arena_free(&program->arena);
  *program = (bd_program){0};
}
