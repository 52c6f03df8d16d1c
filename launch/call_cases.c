#include "launch/call_cases.h"

#include <float.h>
#include <math.h>

#include "base/random.h"

/* `reduced`, with the first dimension in the lowest bit. */
enum { D0 = 1, D1 = 2, D2 = 4, D3 = 8 };

#define NORM(...) .attributes = {.epsilon = 1e-5f, __VA_ARGS__}
#define HEADS(size, tokens, ...)          \
  .attributes = {.head_size = (size),     \
                 .group = 1,              \
                 .score_scale = 0.25f,    \
                 .longest = (tokens),     \
                 .reach_back = (tokens),  \
                 .reach_ahead = (tokens), \
                 __VA_ARGS__}

const bd_call_case bd_call_cases[] = {
    {"bias + residual + norm, with the sum",
     BD_OP_LAYER_NORM,
     .x = {37, 264},
     {37, 264},
     .bias = {264},
     .gamma = {264},
     .beta = {264},
     NORM(.keeps_sum = true),
     .mean = 100},
    {"residual + norm, with the sum, width 4107",
     BD_OP_LAYER_NORM,
     .x = {7, 4107},
     {7, 4107},
     .gamma = {4107},
     NORM(.keeps_sum = true, .rms = true)},
    {"norm with no scale, 3 long rows", BD_OP_LAYER_NORM, .x = {3, 9001}, NORM(.rms = false), .mean = 1000},
    {"scale", BD_OP_AFFINE, .x = {3, 5, 1777}, .attributes.score_scale = 0.3f},
    {"batch norm, channels first",
     BD_OP_AFFINE,
     .x = {3, 37, 15, 17},
     {37, 1, 1},
     {37, 1, 1},
     .attributes.score_scale = 1},
    {"batch norm, channels last", BD_OP_AFFINE, .x = {3, 5, 7, 40}, {40}, {40}, .attributes.score_scale = 1},
    {"affine, broadcast two ways",
     BD_OP_AFFINE,
     .x = {2, 3, 5, 7, 8},
     {3, 1, 7, 1},
     {2, 1, 5, 1, 8},
     .attributes.score_scale = -2,
     .wide_result = true},
    {"batched product", BD_OP_MATMUL, .x = {3, 1, 55, 64}, {3, 1, 64, 80}, .out = {3, 1, 55, 80}},
    {"batched product, odd shape", BD_OP_MATMUL, .x = {5, 7, 19}, {5, 19, 67}, .out = {5, 7, 67}},
    {"stand-in batched product", BD_OP_MATMUL, .x = {3, 67, 19}, {3, 19, 70}, .out = {3, 67, 70}, .on_stand_ins = true},
    {"product into fp32, one matrix", BD_OP_MATMUL, .x = {101, 130}, {130, 33}, .out = {101, 33}, .wide_result = true},
    {"batched product, single rows", BD_OP_MATMUL, .x = {3, 1, 10}, {3, 10, 1101}, .out = {3, 1, 1101}},
    {"softmax, with masked rows", BD_OP_SOFTMAX, .x = {3, 33, 136}, .masked_by = -INFINITY},
    {"softmax, width 5", BD_OP_SOFTMAX, .x = {41, 5}, .mean = 100, .masked_by = -INFINITY},
    {"softmax, width 4999", BD_OP_SOFTMAX, .x = {3, 4999}, .wide_result = true},
    {"transpose, in every order", BD_OP_TRANSPOSE, .x = {3, 2, 5, 8}, .every_variant = true},
    {"transpose of matrices", BD_OP_TRANSPOSE, .x = {3, 67, 131}, .attributes.order = {0, 2, 1}},
    {"transpose of heads", BD_OP_TRANSPOSE, .x = {2, 67, 3, 3, 22}, .attributes.order = {2, 0, 3, 1, 4}},
    {"slice of columns", BD_OP_SLICE, .x = {5, 301, 63}, .out = {5, 301, 18}, .attributes = {.dim = 2, .begin = 21}},
    {"slice of one column", BD_OP_SLICE, .x = {9, 11, 3}, .out = {9, 11, 1}, .attributes = {.dim = 2, .begin = 2}},
    {"slice of a middle dimension", BD_OP_SLICE, .x = {3, 7, 24}, .out = {3, 2, 24},
     .attributes = {.dim = 1, .begin = 4}},
    {"norm, over every set of dimensions", BD_OP_STANDARDIZE, .x = {2, 3, 2, 3, 5}, .gamma = {3, 1, 3, 1}, .beta = {5},
     NORM(.rms = false), .every_variant = true},
    {"norm, over every set of long dimensions", BD_OP_STANDARDIZE, .x = {3, 113, 1, 75}, NORM(.rms = false), .mean = 50,
     .every_variant = true},
    {"layer norm from an axis, one row", BD_OP_STANDARDIZE, .x = {1, 264, 129}, .gamma = {264, 129}, .beta = {264, 129},
     NORM(.reduced = D1 | D2), .mean = 1000},
    {"RMS norm from an axis", BD_OP_STANDARDIZE, .x = {5, 7, 11}, .gamma = {7, 11},
     NORM(.reduced = D1 | D2, .rms = true), .mean = 1},
    {"group norm, channels first", BD_OP_STANDARDIZE, .x = {3, 5, 4, 456}, .gamma = {5, 4, 1}, .beta = {5, 4, 1},
     NORM(.reduced = D2 | D3), .mean = 1000},
    {"group norm, channels last", BD_OP_STANDARDIZE, .x = {3, 211, 8, 5}, .gamma = {8, 5}, .beta = {8, 5},
     NORM(.reduced = D1 | D3), .mean = 1000},
    {"instance norm, 1,100 channels last", BD_OP_STANDARDIZE, .x = {2, 9, 1100}, NORM(.reduced = D1), .mean = 100,
     .wide_result = true},
    {"moments, then norm, long rows", BD_OP_STANDARDIZE, .x = {3, 9001}, NORM(.reduced = D1, .population = 9001),
     .mean = 1000},
    {"moments, then norm, channels last", BD_OP_STANDARDIZE, .x = {1, 701, 6, 7},
     NORM(.reduced = D1 | D3, .population = 4907), .mean = 1000},
    {"moments of a share, over every set", BD_OP_STANDARDIZE, .x = {3, 4, 5, 6}, NORM(.population = 500),
     .every_variant = true},
    {"attention, equal lengths", BD_OP_ATTENTION, .x = {66, 192}, .out = {66, 64}, HEADS(32, 33, .interleaved = false)},
    {"attention, interleaved heads", BD_OP_ATTENTION, .x = {70, 384}, .out = {70, 128},
     HEADS(64, 70, .interleaved = true)},
    {"attention with masks, 6 rows, head size 32",
     BD_OP_ATTENTION,
     .x = {390, 96},
     {6, 1, 1, 65},
     .out = {390, 32},
     HEADS(32, 65, .interleaved = false),
     .masked_by = -INFINITY},
    {"attention with masks, 6 rows, head size 64",
     BD_OP_ATTENTION,
     .x = {390, 192},
     {6, 1, 1, 65},
     .out = {390, 64},
     HEADS(64, 65, .interleaved = false),
     .masked_by = -INFINITY},
    {"attention with a full mask",
     BD_OP_ATTENTION,
     .x = {74, 234},
     {2, 3, 37, 37},
     .out = {74, 78},
     HEADS(26, 37, .interleaved = true),
     .masked_by = -INFINITY},
    {"attention with a finite mask",
     BD_OP_ATTENTION,
     .x = {290, 192},
     {2, 1, 145, 145},
     .out = {290, 64},
     HEADS(64, 145, .interleaved = false),
     .masked_by = -FLT_MAX},
    {"attention with a mask, head size 128",
     BD_OP_ATTENTION,
     .x = {66, 768},
     {1, 2, 66, 66},
     .out = {66, 256},
     HEADS(128, 66, .interleaved = true),
     .masked_by = -INFINITY},
    {"attention with a mask of keys",
     BD_OP_ATTENTION,
     .x = {57, 192},
     {3, 1, 1, 19},
     .out = {57, 64},
     HEADS(32, 19, .interleaved = false),
     .masked_by = -INFINITY},
    {"attention with one mask, head size 7",
     BD_OP_ATTENTION,
     .x = {34, 42},
     {1, 1, 17, 17},
     .out = {34, 14},
     HEADS(7, 17, .interleaved = false),
     .masked_by = -INFINITY},
};

const size_t bd_call_case_count = BD_COUNT(bd_call_cases);

static bd_tensor shaped(const int64_t shape[BD_MAX_DIMS], bd_dtype dtype) {
  bd_tensor tensor = {.dtype = dtype};
  for (; tensor.dims < BD_MAX_DIMS && shape[tensor.dims]; tensor.dims++) tensor.shape[tensor.dims] = shape[tensor.dims];
  return tensor;
}

int bd_call_variants(const bd_call_case *c) {
  int variants = 1;
  for (int d = 0; c->every_variant && d < BD_MAX_DIMS && c->x[d]; d++) variants *= c->op == BD_OP_TRANSPOSE ? d + 1 : 2;
  return variants;
}

static void choose_variant(bd_call *call, int variant) {
  int *order = call->attributes.order;
  call->attributes.reduced = variant;
  for (int d = 0; d < call->in[BD_X].dims; variant /= ++d) {
    order[d] = order[variant % (d + 1)];
    order[variant % (d + 1)] = d;
  }
}

static bd_call describe(const bd_call_case *c, int variant, bd_dtype dtype) {
  bd_call call = {.op = c->op,
                  .attributes = c->attributes,
                  .in = {[BD_X] = shaped(c->x, dtype),
                         [BD_Y] = shaped(c->y, c->op == BD_OP_ATTENTION ? BD_F32 : dtype),
                         [BD_Z] = shaped(c->z, BD_F32),
                         [BD_BIAS] = shaped(c->bias, BD_F32),
                         [BD_GAMMA] = shaped(c->gamma, BD_F32),
                         [BD_BETA] = shaped(c->beta, BD_F32)},
                  .out[0] = shaped(c->out[0] ? c->out : c->x, c->wide_result ? BD_F32 : dtype)};
  if (c->every_variant) choose_variant(&call, variant);
  for (int d = 0; c->op == BD_OP_TRANSPOSE && d < call.out[0].dims; d++)
    call.out[0].shape[d] = c->x[call.attributes.order[d]];
  if (c->attributes.keeps_sum) call.out[1] = call.out[0];
  return call;
}

typedef struct {
  bd_backend *backend;
  bd_arena *arena;
  struct {
    void *data;
    size_t bytes;
  } buffers[BD_SLOTS + BD_OUTPUTS + 2]; /* on the device; two are workspaces */
  int count;
} trial;

static bd_status allocate(trial *t, size_t bytes, void **out) {
  BD_CHECK(t->backend->device->allocate(t->backend->device, bytes, out));
  t->buffers[t->count].data = *out;
  t->buffers[t->count++].bytes = bytes;
  return BD_OK;
}

static bd_status fill(trial *t, bd_tensor *tensor, uint64_t seed, float mean, float masked_by) {
  const int64_t count = bd_elements(tensor);
  float *values, *stored;
  BD_CHECK(BD_NEW(t->arena, values, count));
  BD_CHECK(BD_NEW(t->arena, stored, count));
  for (int64_t i = 0; i < count; i++) {
    const bool hidden = masked_by != 0 && (i % 3 == 0 || i % bd_row_width(tensor) < bd_row_width(tensor) / 2 ||
                                           i / bd_row_width(tensor) % 7 == 1);
    values[i] = hidden ? masked_by : mean + 4 * bd_random_uniform(seed, i);
  }
  bd_convert(stored, tensor->dtype, values, BD_F32, count);
  BD_CHECK(allocate(t, bd_bytes(tensor), &tensor->data));
  return t->backend->device->upload(t->backend->device, tensor->data, stored, bd_bytes(tensor));
}

static bd_status run(trial *t, bd_call *call) {
  const bd_kernel *kernel = &t->backend->kernels[call->op];
  for (bd_tensor *out = call->out; out < call->out + BD_OUTPUTS; out++)
    if (bd_present(out)) BD_CHECK(allocate(t, bd_bytes(out), &out->data));
  if (kernel->prepare) BD_CHECK(kernel->prepare(t->backend, call));
  if (call->workspace_bytes) BD_CHECK(allocate(t, call->workspace_bytes, &call->workspace));
  return kernel->run(t->backend, call);
}

static bd_status fetch(trial *t, const bd_tensor *out, bd_tensor *result) {
  const int64_t count = bd_elements(out);
  float *values, *stored;
  *result = (bd_tensor){0};
  if (!count) return BD_OK;
  BD_CHECK(BD_NEW(t->arena, values, count));
  BD_CHECK(BD_NEW(t->arena, stored, count));
  BD_CHECK(t->backend->device->download(t->backend->device, stored, out->data, bd_bytes(out)));
  bd_convert(values, BD_F32, stored, out->dtype, count);
  *result = (bd_tensor){.data = values, .dims = 2, .shape = {1, count}};
  return BD_OK;
}

bd_status bd_run_call_case(const bd_call_case *c, int variant, bd_backend *backend, bd_dtype dtype, bd_arena *arena,
                           bd_tensor results[BD_OUTPUTS]) {
  bd_status status = BD_OK;
  trial t = {.backend = backend, .arena = arena};
  bd_call call = describe(c, variant, dtype);
  backend->takes_stand_ins = c->on_stand_ins;
  const bd_slot mask = c->y[0] ? BD_Y : BD_X;
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++)
    if (bd_present(&call.in[slot]))
      BD_TRY(fill(&t, &call.in[slot], slot + 1, slot == BD_X ? c->mean : 0, slot == mask ? c->masked_by : 0));
  if (c->attributes.population) {
    bd_call moments = {.op = BD_OP_MOMENTS, .attributes = call.attributes, .in[BD_X] = call.in[BD_X]};
    moments.out[0] = (bd_tensor){.dtype = BD_F64, .dims = 2, .shape = {bd_statistic_count(&call), 2}};
    BD_TRY(run(&t, &moments));
    call.in[BD_WHOLE_MOMENTS] = moments.out[0];
  }
  BD_TRY(run(&t, &call));
  for (int o = 0; o < BD_OUTPUTS; o++) BD_TRY(fetch(&t, &call.out[o], &results[o]));
done:
  for (int i = 0; i < t.count; i++) backend->device->release(backend->device, t.buffers[i].data, t.buffers[i].bytes);
  return status;
}
