/* Loads a program's weights. Each is a recipe: slice, stack its blocks, convert, and pack or copy to the device. */
#include <stdio.h>
#include <string.h>

#include "placement/program.h"

typedef struct {
  bd_program *program;
  bd_weight_reader reader;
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

static bd_status read_share(const loader *l, const bd_value_info *weight, const bd_tensor *share, char *out) {
  if (weight->recipe.make) return weight->recipe.make(weight, share, l->reader, out);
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
    char *to = out ? out + block * bd_bytes(share) / blocks : NULL;
    BD_CHECK(l->reader.read(l->reader.source, sources == 1 ? weight->name : name, &slice, share->dtype, to));
  }
  return BD_OK;
}

static bd_status load_one(loader *l, const bd_value_info *weight, const bd_call *call, const bd_tensor *share,
                          bool packed) {
  bd_backend *backend = l->program->backend;
  if (backend->device->is_host && !packed) return read_share(l, weight, share, share->data);
  char *staged = bd_buffer_reserve(&l->staging, bd_bytes(share));
  if (!staged) return bd_buffer_status(&l->staging);
  BD_CHECK(read_share(l, weight, share, staged));
  if (packed) return backend->kernels[call->op].pack(backend, call, staged);
  return backend->device->upload(backend->device, share->data, staged, bd_bytes(share));
}

static bd_status visit_weights(loader *l, bool only_check) {
  bd_program *program = l->program;
  bool *loaded;
  BD_CHECK(BD_NEW(&program->arena, loaded, bd_value_count(program->graph)));
  for (int step = 0; step < bd_node_count(program->graph); step++) {
    bd_call *call = &program->calls[step];
    for (int slot = 0; slot < BD_SLOTS; slot++) {
      const bd_value value = bd_nodes(program->graph)[step].in[slot];
      const bd_value_info *weight = bd_info(program->graph, value);
      if (weight->role != BD_WEIGHT_VALUE) continue;
      if (only_check) {
        BD_CHECK(read_share(l, weight, &call->in[slot], NULL));
        continue;
      }
      const bool packed = slot == BD_WEIGHT && call->packed_bytes;
      call->in[slot].data = program->weights + (packed ? program->packed_offsets[step] : program->offsets[value]);
      if (packed || !loaded[value]) BD_CHECK(load_one(l, weight, call, &call->in[slot], packed));
      loaded[value] |= !packed;
    }
  }
  return BD_OK;
}

bd_status bd_program_load(bd_program *program, bd_weight_reader reader) {
  bd_status status = BD_OK;
  bd_device *device = program->backend->device;
  loader l = {.program = program, .reader = reader};
  BD_TRY(visit_weights(&l, true)); /* A missing or misshapen tensor is found before gigabytes are allocated or read. */
  BD_TRY(device->allocate(device, program->weight_bytes, (void **)&program->weights));
  BD_TRY(device->allocate(device, program->activation_bytes, (void **)&program->activations));
  BD_TRY(visit_weights(&l, false));
  BD_TRY(device->synchronize(device));
done:
  bd_buffer_free(&l.staging);
  return status;
}
