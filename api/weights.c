/* The caller's sources of weights, behind one reader. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "api/objects.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub.h"
#include "layers/families/families.h"

/* One of three: a named block of memory, a checkpoint or a function. */
typedef struct source {
  const struct source *older;
  const char *name;
  bd_dtype dtype;
  const char *data;
  int64_t count;
  bd_checkpoint *checkpoint;
  bd_weight_function *function;
  void *user;
} source;

struct bd_weights {
  bd_arena arena;
  const source *newest;
};

bd_status bd_weights_create(bd_weights **out) {
  BD_CHECK(BD_GIVEN(out));
  *out = calloc(1, sizeof **out);
  return *out ? BD_OK : bd_fail(BD_ERR_MEMORY, "out of memory");
}

void bd_weights_destroy(bd_weights *weights) {
  if (!weights) return;
  for (const source *s = weights->newest; s; s = s->older) bd_checkpoint_close(s->checkpoint);
  bd_arena_free(&weights->arena);
  free(weights);
}

static bd_status add_source(bd_weights *weights, source added) {
  source *s;
  BD_CHECK(BD_NEW(&weights->arena, s, 1));
  *s = added;
  s->older = weights->newest;
  weights->newest = s;
  return BD_OK;
}

bd_status bd_weights_add(bd_weights *weights, const char *name, bd_dtype dtype, const void *data, int64_t count) {
  BD_CHECK(BD_GIVEN(weights));
  BD_CHECK(BD_GIVEN(name));
  BD_CHECK(BD_GIVEN(data));
  if (!bd_is_float(dtype)) return bd_fail(BD_ERR_USAGE, "bd_weights_add: %s must be fp32, fp16 or bf16", name);
  BD_CHECK(bd_arena_printf(&weights->arena, &name, "%s", name));
  return add_source(weights, (source){.name = name, .dtype = dtype, .data = data, .count = count});
}

bd_status bd_weights_add_checkpoint(bd_weights *weights, const char *model) {
  BD_CHECK(BD_GIVEN(weights));
  BD_CHECK(BD_GIVEN(model));
  bd_resolved_model resolved;
  bd_checkpoint *checkpoint;
  BD_CHECK(bd_arena_printf(&weights->arena, &model, "%s", model));
  BD_CHECK(bd_hub_open(&weights->arena, &(bd_model_request){model, bd_families, .with_weights = true}, &resolved,
                       &checkpoint));
  const bd_status status = add_source(weights, (source){.checkpoint = checkpoint});
  if (status != BD_OK) bd_checkpoint_close(checkpoint);
  return status;
}

bd_status bd_weights_add_function(bd_weights *weights, bd_weight_function *function, void *user) {
  BD_CHECK(BD_GIVEN(weights));
  BD_CHECK(BD_GIVEN(function));
  return add_source(weights, (source){.function = function, .user = user});
}

static bd_status read_memory(const source *s, const bd_slice *slice, bd_dtype dtype, char *out) {
  const int64_t width = slice->shape[1];
  if (s->count != slice->shape[0] * width)
    return bd_fail(BD_ERR_USAGE,
                   "the weight %s was given %" PRId64 " elements, but the graph has it as %" PRId64 " x %" PRId64,
                   s->name, s->count, slice->shape[0], width);
  const bd_range rows = slice->part[0], columns = slice->part[1];
  const int64_t runs = columns.count == width ? 1 : rows.count, length = rows.count * columns.count / bd_max(runs, 1);
  for (int64_t run = 0; out && run < runs; run++)
    bd_convert(out + run * length * bd_dtype_size(dtype), dtype,
               s->data + ((rows.begin + run) * width + columns.begin) * bd_dtype_size(s->dtype), s->dtype, length);
  return BD_OK;
}

static bd_status call_function(const source *s, const char *name, const bd_slice *slice, bd_dtype dtype, void *out) {
  const int64_t count = slice->part[0].count * slice->part[1].count;
  bd_arena arena = {0};
  float *values = out;
  if (dtype != BD_F32) BD_CHECK(BD_NEW(&arena, values, count));
  const bd_status status = s->function(s->user, name, slice, values);
  if (status == BD_OK && dtype != BD_F32) bd_convert(out, dtype, values, BD_F32, count);
  bd_arena_free(&arena);
  return status == BD_OK ? BD_OK : bd_fail(status, "the function that gives weights failed on %s", name);
}

static bd_status read_weight(void *all, const char *name, const bd_slice *slice, bd_dtype dtype, void *out) {
  const bd_weights *weights = all;
  for (const source *s = weights ? weights->newest : NULL; s; s = s->older) {
    if (s->function) return out ? call_function(s, name, slice, dtype, out) : BD_OK;
    if (s->name && strcmp(s->name, name) == 0) return read_memory(s, slice, dtype, out);
    if (s->checkpoint && bd_checkpoint_has(s->checkpoint, name))
      return bd_checkpoint_read(s->checkpoint, name, slice, dtype, out);
  }
  return bd_fail(BD_ERR_MODEL, "no source has the weight %s", name);
}

bd_weight_reader bd_weights_reader(const bd_weights *weights) {
  return (bd_weight_reader){.read = read_weight, .source = (void *)weights};
}
