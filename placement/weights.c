/* Loads a program's weights. Each is a recipe: slice, stack its blocks, convert, and pack or copy to the device. */
#include <stdio.h>
#include <string.h>

#include "placement/program.h"

typedef struct {
  bd_program *program;
  bd_weight_reader reader;
  bd_buffer staging;
} loader;

/* Block 1 of "self.{query,key}.bias" is "self.key.bias". */
static void name_block(char *out, size_t size, const bd_value_info *weight, int block) {
  const char *name = weight->name, *open = weight->shape[0].blocks > 1 ? strrchr(name, '{') : NULL;
  if (!open) {
    snprintf(out, size, "%s", name);
    return;
  }
  const char *choice = open + 1;
  for (int i = 0; i < block; i++) choice += strcspn(choice, ",") + 1;
  snprintf(out, size, "%.*s%.*s%s", (int)(open - name), name, (int)strcspn(choice, ",}"), choice,
           strchr(open, '}') + 1);
}

static bd_status read_share(const loader *l, const bd_value_info *weight, const bd_tensor *share, char *out) {
  const int64_t blocks = weight->shape[0].blocks;
  bd_slice slice = {
      weight->dims, {weight->shape[0].size / blocks, 1}, {{share->origin[0], share->shape[0] / blocks}, {0, 1}}};
  if (weight->dims == 2) {
    slice.shape[1] = weight->shape[1].size;
    slice.part[1] = (bd_range){share->origin[1], share->shape[1]};
  }
  for (int block = 0; block < blocks; block++) {
    char name[1024];
    name_block(name, sizeof name, weight, block);
    BD_CHECK(l->reader.read(l->reader.source, name, &slice, share->dtype,
                            out ? out + block * bd_bytes(share) / blocks : NULL));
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
