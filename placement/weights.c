/* Loads a program's weights. Each is a recipe: slice, stack its blocks, convert, and pack or copy to the device. */
#include <stdio.h>
#include <string.h>

#include "placement/memory.h"
#include "placement/program.h"

typedef struct {
  bd_program *program;
  bd_weight_reader reader;
  const char *only; /* a name, or NULL for all */
  bd_buffer staging;
} loader;

static int64_t count_sources(const char *name) {
  int64_t count = 1;
  for (const char *c = strrchr(name, '{'); c && *c && *c != '}'; c++) count += *c == ',';
  return count;
}

/* Source 1 of "self.{query,key}.bias" is "self.key.bias". */
static void name_source(char *out, size_t size, const char *name, int source) {
  const char *open = strrchr(name, '{'), *choice = open + 1;
  for (int i = 0; i < source; i++) choice += strcspn(choice, ",") + 1;
  snprintf(out, size, "%.*s%.*s%s", (int)(open - name), name, (int)strcspn(choice, ",}"), choice,
           strchr(open, '}') + 1);
}

bd_status bd_read_share(bd_weight_reader reader, const bd_value_info *weight, const bd_tensor *share, void *out) {
  if (weight->recipe.make) return weight->recipe.make(weight, share, reader, out);
  const int64_t blocks = weight->shape[0].blocks, sources = blocks > 1 ? count_sources(weight->name) : 1;
  const int64_t block_rows = weight->shape[0].size / blocks, own_rows = share->shape[0] / blocks;
  bd_slice slice = {weight->dims, {0, 1}, {{0}, {0, 1}}};
  if (weight->dims == 2) {
    slice.shape[1] = weight->shape[1].size;
    slice.part[1] = (bd_range){share->origin[1], share->shape[1]};
  }
  for (int64_t block = 0, source = 0, span; block < blocks; block += span, source++) {
    char name[1024];
    if (sources == 1) { /* All blocks lie in one tensor. */
      span = 1;
      slice.shape[0] = weight->shape[0].size;
      slice.part[0] = (bd_range){block * block_rows + share->origin[0], own_rows};
    } else { /* The first source takes the spare blocks, with each unit as many times larger: grouped queries. */
      span = source == 0 ? blocks - sources + 1 : 1;
      slice.shape[0] = span * block_rows;
      slice.part[0] = (bd_range){span * share->origin[0], span * own_rows};
      name_source(name, sizeof name, weight->name, source);
    }
    char *to = out ? (char *)out + block * bd_bytes(share) / blocks : NULL;
    BD_CHECK(reader.read(reader.source, sources == 1 ? weight->name : name, &slice, share->dtype, to));
  }
  return BD_OK;
}

static bool earlier_stage_reads(const bd_program *program, bd_value weight) {
  const bd_graph *graph = program->graph;
  for (const bd_node *node = bd_nodes(graph); node < bd_nodes(graph) + bd_node_count(graph); node++)
    for (int slot = 0; slot < BD_SLOTS && node->stage < program->mesh.stage; slot++)
      if (node->in[slot] == weight) return true;
  return false;
}

static bd_status load_one(loader *l, const bd_step *step, bd_slot slot, bool only_check) {
  const bd_program *program = l->program;
  bd_backend *backend = program->backend;
  const bd_value_info *weight = bd_info(program->graph, step->node->in[slot]);
  const bd_weight_reader reader = l->reader;
  if (reader.announce) reader.announce(reader.source, weight, earlier_stage_reads(program, step->node->in[slot]));
  bd_tensor share = bd_local_tensor(weight, &program->mesh, &program->bounds);
  share.dtype = step->call.in[slot].dtype;
  void *place = step->call.in[slot].data;
  if (only_check) return bd_read_share(reader, weight, &share, NULL);
  if (backend->device->is_host && !bd_is_packed(step, slot)) return bd_read_share(reader, weight, &share, place);
  char *staged = bd_buffer_reserve(&l->staging, bd_bytes(&share));
  if (!staged) return bd_buffer_status(&l->staging);
  BD_CHECK(bd_read_share(reader, weight, &share, staged));
  if (bd_is_packed(step, slot)) return backend->kernels[step->call.op].pack(backend, &step->call, staged);
  return backend->device->upload(backend->device, place, staged, bd_bytes(&share));
}

static bd_status visit_weights(loader *l, bool only_check) {
  bd_program *program = l->program;
  for (bd_step *step = program->steps; step < program->steps + program->step_count; step++)
    for (bd_slot slot = 0; slot < BD_SLOTS; slot++) {
      const bd_value_info *weight = bd_info(program->graph, step->node->in[slot]);
      const bd_storage *storage = &program->storage[step->node->in[slot]];
      if (weight->role != BD_WEIGHT_VALUE || (l->only && strcmp(l->only, weight->name) != 0)) continue;
      const bool packed = bd_is_packed(step, slot);
      if (!only_check) step->call.in[slot].data = program->weights + (packed ? step->packed_offset : storage->offset);
      if (packed ? !step->shares_packed : storage->first_reader == step) BD_CHECK(load_one(l, step, slot, only_check));
    }
  return BD_OK;
}

bd_status bd_program_refit(bd_program *program, bd_weight_reader reader, const char *name) {
  loader l = {program, reader, .only = name};
  const bd_status status = visit_weights(&l, false);
  bd_buffer_free(&l.staging);
  return status == BD_OK ? program->backend->device->synchronize(program->backend->device) : status;
}

static bd_status allocate_blocks(bd_program *program) {
  bd_device *device = program->backend->device;
  BD_CHECK(device->allocate(device, program->weight_bytes, (void **)&program->weights));
  return device->allocate(device, program->activation_bytes, (void **)&program->activations);
}

bd_status bd_program_load(bd_program *program, bd_weight_reader reader) {
  /* A missing or misshapen tensor is found before gigabytes are allocated or read. */
  BD_CHECK(visit_weights(&(loader){program, .reader = reader}, true));
  BD_CHECK(allocate_blocks(program));
  return bd_program_refit(program, reader, NULL);
}

/* Lays each step's weights out from the start of the block, once that exists, and gives the room they need. */
static size_t overlay_weights(bd_program *program) {
  size_t most = 0;
  for (bd_step *step = program->steps; step < program->steps + program->step_count; step++) {
    size_t used = 0;
    for (bd_slot slot = 0; slot < BD_SLOTS; slot++) {
      if (bd_info(program->graph, step->node->in[slot])->role != BD_WEIGHT_VALUE) continue;
      bd_tensor *weight = &step->call.in[slot];
      if (program->weights) weight->data = program->weights + used;
      used += bd_round_up(bd_is_packed(step, slot) ? step->call.packed_bytes : bd_bytes(weight), BD_BUFFER_ALIGNMENT);
    }
    most = bd_max(most, used);
  }
  return most;
}

bd_status bd_program_stream(bd_program *program, bd_weight_reader reader) {
  program->streamed_from = reader;
  program->weight_bytes = overlay_weights(program);
  BD_CHECK(allocate_blocks(program));
  overlay_weights(program);
  return BD_OK;
}

bd_status bd_program_load_step(bd_program *program, const bd_step *step) {
  loader l = {program, .reader = program->streamed_from};
  bd_status status = BD_OK;
  for (bd_slot slot = 0; slot < BD_SLOTS && status == BD_OK; slot++)
    if (bd_info(program->graph, step->node->in[slot])->role == BD_WEIGHT_VALUE)
      status = load_one(&l, step, slot, false);
  bd_buffer_free(&l.staging);
  return status;
}
