#include "layers/batch.h"

typedef struct {
  int32_t *ids, *positions, *types, *offsets, *lasts, *masks;
} arrays;

static arrays arrays_of(const bd_batch *batch) {
  const int64_t *size = batch->sizes.of;
  arrays a = {.ids = (int32_t *)batch->data.data};
  a.positions = a.ids + size[BD_TOKENS];
  a.types = a.positions + size[BD_TOKENS];
  a.offsets = a.types + size[BD_TOKENS];
  a.lasts = a.offsets + size[BD_SEQUENCES] + 1;
  a.masks = a.lasts + size[BD_SEQUENCES];
  return a;
}

static bd_status make_room(bd_batch *batch) {
  const int64_t *size = batch->sizes.of;
  const size_t bytes = (3 * size[BD_TOKENS] + 2 * size[BD_SEQUENCES] + 1 + size[BD_MASKS]) * sizeof(int32_t);
  batch->data.size = 0;
  if (bd_buffer_reserve(&batch->data, bytes)) batch->data.size = bytes;
  return bd_buffer_status(&batch->data);
}

bd_batch_inputs bd_declare_batch(bd_scope s, int longest) {
  bd_batch_inputs inputs = {.longest = longest};
  inputs.ids = bd_input(s, "input_ids", bd_per(BD_TOKENS, 0));
  inputs.positions = bd_input(s, "position_ids", bd_per(BD_TOKENS, 0));
  inputs.types = bd_input(s, "token_type_ids", bd_per(BD_TOKENS, 0));
  inputs.offsets = bd_input(s, "offsets", bd_per(BD_SEQUENCES, 1));
  inputs.firsts = bd_input(s, "first_rows", bd_per(BD_SEQUENCES, 0));
  inputs.lasts = bd_input(s, "last_rows", bd_per(BD_SEQUENCES, 0));
  inputs.masks = bd_input(s, "mask_rows", bd_per(BD_MASKS, 0));
  return inputs;
}

bd_status bd_batch_pack(bd_batch *batch, const bd_sequences *sequences, int32_t mask_id) {
  const int32_t *ids = sequences->ids, *offsets = sequences->offsets;
  const int64_t count = sequences->count;
  const int32_t first = offsets[0], tokens = offsets[count] - first;
  batch->sizes = (bd_sizes){.of = {[BD_TOKENS] = tokens, [BD_SEQUENCES] = count}};
  for (int32_t t = 0; t < tokens; t++) batch->sizes.of[BD_MASKS] += ids[first + t] == mask_id;
  BD_CHECK(make_room(batch));
  arrays a = arrays_of(batch);
  for (int64_t s = 0; s <= count; s++) a.offsets[s] = offsets[s] - first;
  for (int64_t s = 0; s < count; s++) {
    a.lasts[s] = a.offsets[s + 1] - 1;
    for (int32_t t = a.offsets[s]; t < a.offsets[s + 1]; t++) {
      a.ids[t] = ids[first + t];
      a.positions[t] = sequences->positions ? sequences->positions[first + t] : t - a.offsets[s];
      a.types[t] = sequences->types ? sequences->types[first + t] : 0;
      if (a.ids[t] == mask_id) *a.masks++ = t;
    }
  }
  return BD_OK;
}

bd_status bd_batch_broadcast(bd_batch *batch, const bd_group *group) {
  bd_broadcast(group, 0, &batch->sizes, sizeof batch->sizes);
  if (!batch->sizes.of[BD_TOKENS]) return BD_OK;
  if (group->rank) BD_CHECK(make_room(batch));
  bd_broadcast(group, 0, batch->data.data, batch->data.size);
  return BD_OK;
}

bd_status bd_batch_run(const bd_batch *batch, const bd_batch_inputs *inputs, bd_program *program,
                       bd_collectives *collectives) {
  const arrays a = arrays_of(batch);
  const bd_feed feeds[] = {{inputs->ids, a.ids},         {inputs->positions, a.positions}, {inputs->types, a.types},
                           {inputs->offsets, a.offsets}, {inputs->firsts, a.offsets},      {inputs->lasts, a.lasts},
                           {inputs->masks, a.masks}};
  return bd_program_run(program, collectives, &batch->sizes, feeds, BD_COUNT(feeds));
}

void bd_batch_free(bd_batch *batch) { bd_buffer_free(&batch->data); }
