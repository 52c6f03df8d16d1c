/* Runs a loaded program: binds this batch's sizes, and walks the list. */
#include <inttypes.h>

#include "base/clock.h"
#include "placement/program.h"

typedef struct {
  int number, next_step;
  bool is_converting;
  bd_call call;
  bd_converter converter;
} lane;

static char *activations_of(const bd_program *program, int lane_number) {
  return program->activations + lane_number * (program->activation_bytes / program->lanes);
}

static void *address_of(const bd_program *program, int lane_number, bd_value value) {
  const bd_value owner = program->storage[value].owner;
  const bd_storage *storage = &program->storage[owner];
  if (storage->lent) return storage->lent;
  const bool is_weight = bd_info(program->graph, owner)->role == BD_WEIGHT_VALUE;
  return (is_weight ? program->weights : activations_of(program, lane_number)) + storage->offset;
}

static void bind_operand(const bd_program *program, const lane *l, bd_op op, bd_slot slot, bd_value value,
                         bd_tensor *tensor) {
  const bd_value_info *info = bd_info(program->graph, value);
  if (!value || info->role == BD_WEIGHT_VALUE) return;
  *tensor = bd_local_operand(info, op, slot, &program->mesh, &program->sizes[l->number]);
  tensor->data = address_of(program, l->number, value);
}

static void bind(const bd_program *program, lane *l, const bd_step *step) {
  const bd_node *node = step->node;
  l->call = step->call;
  for (int slot = 0; slot < BD_SLOTS; slot++)
    bind_operand(program, l, node->op, slot, node->in[slot], &l->call.in[slot]);
  for (int i = 0; i < BD_OUTPUTS; i++) bind_operand(program, l, node->op, BD_X, node->out[i], &l->call.out[i]);
  l->call.workspace = activations_of(program, l->number) + program->workspace_offset;
  l->call.name = bd_info(program->graph, node->out[0])->name;
  l->call.lane = l->number;
  l->call.overlaps = program->busy_lanes > 1;
  l->converter = (bd_converter){
      program->graph, node, &program->mesh, &program->sizes[l->number], &l->call, .ranges = program->ranges[l->number]};
}

static void set_lent(bd_program *program, bd_storage *storage, void *memory) {
  if (storage->lent != memory && program->replays.runs) bd_replays_free(&program->replays, program->backend->device);
  storage->lent = memory;
}

/* A recording keeps addresses. Those of inputs and results change from run to run, and not on all ranks at once. */
bool bd_program_lend(bd_program *program, bd_value value, void *memory, size_t bytes) {
  const bd_value owner = program->storage[value].owner;
  bd_storage *storage = &program->storage[owner];
  const bd_value_info *info = bd_info(program->graph, owner);
  if (storage->lent || bytes < storage->bytes || info->role == BD_WEIGHT_VALUE) return false;
  if (program->backend->device->record && (info->role == BD_INPUT_VALUE || bd_is_result(program->graph, value)))
    return false;
  set_lent(program, storage, memory);
  return true;
}

void bd_program_take_back(bd_program *program, bd_value value) {
  set_lent(program, &program->storage[program->storage[value].owner], NULL);
}

static bool is_replayed(const bd_program *program) {
  return program->backend->device->record && !program->observer.observe && !program->streamed_from.read;
}

/* Filler repeats the last row. So it names real tokens and positions, and a filler sequence is empty. */
static bd_status add_filler(bd_buffer *filled, const bd_tensor *given, const bd_tensor *wanted, const void **data) {
  const size_t bytes = bd_bytes(given);
  if (bytes == bd_bytes(wanted)) return BD_OK;
  const size_t row_bytes = bytes / given->shape[0];
  filled->size = 0;
  bd_buffer_append(filled, *data, bytes);
  for (int64_t row = given->shape[0]; row < wanted->shape[0]; row++)
    bd_buffer_append(filled, (const char *)*data + bytes - row_bytes, row_bytes);
  *data = filled->data;
  return bd_buffer_status(filled);
}

static bd_status feed_input(bd_program *program, int lane_number, bd_feed feed) {
  bd_backend *backend = program->backend;
  if (!program->storage[feed.input].first_reader) return BD_OK;
  const bd_value_info *info = bd_info(program->graph, feed.input);
  const bd_sizes *sizes = &program->sizes[lane_number];
  const bd_tensor given = bd_local_tensor(info, &program->mesh, &program->true_sizes[lane_number]),
                  input = bd_local_tensor(info, &program->mesh, sizes);
  BD_CHECK(add_filler(&program->filled_input, &given, &input, &feed.data));
  BD_CHECK(backend->device->upload(backend->device, address_of(program, lane_number, feed.input), feed.data,
                                   bd_bytes(&input)));
  if (!backend->begin_batch || !program->storage[feed.input].is_offsets) return BD_OK;
  return backend->begin_batch(backend, lane_number, feed.data, input.shape[0] - 1, sizes->of[BD_TOKENS]);
}

static bd_status begin_lane(bd_program *program, int number, const bd_lane_work *work) {
  for (int symbol = 0; symbol < BD_SYMBOLS; symbol++)
    if (work->sizes.of[symbol] > program->bounds.of[symbol])
      return bd_fail(BD_ERR_USAGE, "a batch has a size of %" PRId64 ", where the program allows %" PRId64,
                     work->sizes.of[symbol], program->bounds.of[symbol]);
  program->true_sizes[number] = work->sizes;
  program->sizes[number] = is_replayed(program) ? bd_bucket_of(&work->sizes, &program->bounds) : work->sizes;
  for (int i = 0; i < work->feed_count; i++) BD_CHECK(feed_input(program, number, work->feeds[i]));
  return BD_OK;
}

static bd_status join(bd_device *device, const bd_call *call) {
  const bd_tensor *part = &call->in[BD_X], *whole = &call->out[0];
  const int64_t runs = bd_extent(call, (1U << call->attributes.dim) - 1);
  const size_t run_bytes = bd_bytes(part) / runs;
  char *first = (char *)whole->data + call->attributes.begin * (run_bytes / part->shape[call->attributes.dim]);
  return device->copy(device, (bd_strided){first, bd_bytes(whole) / runs}, (bd_strided){part->data, run_bytes},
                      run_bytes, runs);
}

/* A sum over an empty share is zero. */
static bd_status run_kernel(bd_backend *backend, const bd_call *call) {
  if (call->op == BD_OP_RESHAPE) return BD_OK;
  if (bd_is_empty(call)) return backend->device->zero(backend->device, call->out[0].data, bd_bytes(&call->out[0]));
  return call->op == BD_OP_JOIN ? join(backend->device, call) : backend->kernels[call->op].run(backend, call);
}

static void observe(const bd_program *program, const bd_step *step, const lane *l, bool ends) {
  if (program->observer.observe) program->observer.observe(program->observer.context, step, l->number, ends);
}

/* Runs until the lane has started a collective, or has no steps left. */
static bd_status take_turn(bd_program *program, const bd_links *links, lane *l) {
  bd_device *device = program->backend->device;
  for (double before = bd_now(); l->next_step < program->step_count;) {
    const bd_step *step = &program->steps[l->next_step];
    const bd_op op = step->node->op;
    if (l->is_converting) {
      BD_CHECK(bd_conversion_finish(&l->converter, device, links, l->number));
    } else {
      if (program->streamed_from.read) BD_CHECK(bd_program_load_step(program, step));
      observe(program, step, l, false);
      bind(program, l, step);
      BD_CHECK(bd_is_conversion(op) ? bd_conversion_start(&l->converter, device, links, l->number)
                                    : run_kernel(program->backend, &l->call));
    }
    l->is_converting = bd_is_collective(op) && !l->is_converting;
    const double after = bd_now();
    program->seconds[op] += after - before;
    before = after;
    if (l->is_converting) return BD_OK;
    observe(program, step, l, true);
    l->next_step++;
  }
  return BD_OK;
}

typedef struct {
  bd_program *program;
  const bd_links *links;
} walk;

static bd_status walk_steps(void *context) {
  const walk *w = context;
  const int count = w->program->busy_lanes;
  lane lanes[BD_LANES];
  for (int i = 0; i < count; i++) lanes[i].number = i, lanes[i].next_step = 0, lanes[i].is_converting = false;
  for (int i = 0; count > 0 && lanes[count - 1].next_step < w->program->step_count; i = (i + 1) % count)
    BD_CHECK(take_turn(w->program, w->links, &lanes[i]));
  return BD_OK;
}

static bd_status run_lanes(bd_program *program, const bd_links *links, const bd_lane_work *lanes, int lane_count) {
  walk w = {program, links};
  program->busy_lanes = lane_count;
  for (int i = 0; i < lane_count; i++) BD_CHECK(begin_lane(program, i, &lanes[i]));
  if (!lane_count || !is_replayed(program)) return walk_steps(&w);
  bd_replay_key key = {0};
  for (int i = 0; i < lane_count; i++) key.lanes[i] = program->sizes[i];
  return bd_replays_run(&program->replays, &key, program->backend->device, links, (bd_work){walk_steps, &w});
}

bd_status bd_program_run(bd_program *program, const bd_links *links, const bd_lane_work *lanes, int lane_count) {
  const bd_status status = run_lanes(program, links, lanes, lane_count);
  for (int link = 0; status != BD_OK && link < BD_LINKS; link++)
    if (links->collectives[link]) links->collectives[link]->interrupted = true;
  return status;
}

uint64_t bd_program_step_bytes(const bd_program *program, const bd_step *step, const bd_sizes *sizes) {
  const bd_call call = bd_local_call(program->graph, step->node, &program->mesh, sizes);
  return bd_conversion_bytes(
      &(bd_converter){program->graph, step->node, &program->mesh, sizes, &call, .ranges = program->ranges[0]});
}

static bd_tensor lane_result(const bd_program *program, int lane_number, int index) {
  return bd_local_tensor(bd_info(program->graph, program->graph->results[index]), &program->mesh,
                         &program->true_sizes[lane_number]);
}

bd_tensor bd_program_result(const bd_program *program, int index) {
  bd_tensor result = lane_result(program, 0, index);
  for (int i = 1; i < program->busy_lanes; i++) result.shape[0] += lane_result(program, i, index).shape[0];
  return result;
}

void *bd_program_result_data(const bd_program *program, int index) {
  return address_of(program, 0, program->graph->results[index]);
}

bd_status bd_program_fetch(const bd_program *program, int index, void *out) {
  bd_device *device = program->backend->device;
  for (int i = 0; i < program->busy_lanes; i++) {
    const bd_tensor part = lane_result(program, i, index);
    BD_CHECK(device->download(device, out, address_of(program, i, program->graph->results[index]), bd_bytes(&part)));
    out = (char *)out + bd_bytes(&part);
  }
  return BD_OK;
}

bd_status bd_program_land(const bd_program *program, bd_results *out) {
  const bd_graph *graph = program->graph;
  bd_device *device = program->backend->device;
  size_t bytes = 0, offset = 0;
  for (int index = 0; index < graph->result_count; index++) {
    out->of[index] = bd_program_result(program, index);
    bytes += bd_bytes(&out->of[index]);
  }
  if (bytes >= out->landing.bytes) BD_CHECK(device->resize_landing(device, &out->landing, bytes + bytes / 2 + 1));
  for (int index = 0; index < graph->result_count; index++) {
    out->of[index].data = out->landing.data + offset;
    for (int i = 0; i < program->busy_lanes; i++) {
      const bd_tensor part = lane_result(program, i, index);
      BD_CHECK(
          device->land(device, &out->landing, offset, address_of(program, i, graph->results[index]), bd_bytes(&part)));
      offset += bd_bytes(&part);
    }
  }
  out->sequences = 0;
  for (int i = 0; i < program->busy_lanes; i++) out->sequences += program->true_sizes[i].of[BD_SEQUENCES];
  return BD_OK;
}
