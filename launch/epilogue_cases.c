#include "launch/epilogue_cases.h"

#include <math.h>

#include "base/e4m3.h"
#include "base/random.h"
#include "kernels/reference/reference.h"

/* Every tiling leaves a tail of rows, of columns and of depth. */
enum { ROWS = 400, COLUMNS = 208, DEPTH = 144, SEQUENCE = 100, HEADS_WIDTH = 128 };

#define GEMM(name, ...) \
  { "GEMM + " name, BD_OP_LINEAR, __VA_ARGS__ }
#define GATE(name, function) GEMM(name " gate", BD_BF16, BD_BF16, .attributes = {function, .gated = true})
#define ATTENTION(size)                                                                                      \
  {                                                                                                          \
    "attention to e4m3, head size " #size, BD_OP_ATTENTION, BD_F16, BD_E4M3, .attributes.head_size = (size), \
                                                                             .loudness = 5000                \
  }

const bd_epilogue_case bd_epilogue_cases[] = {
    GEMM("deferred norm", BD_F16, BD_F16, .defers_norm = true),
    GEMM("deferred norm + gelu", BD_F16, BD_F16, .attributes.activation = BD_GELU, .defers_norm = true),
    GEMM("deferred norm + residual", BD_F16, BD_F16, .has_residual = true, .defers_norm = true),
    GEMM("bias", BD_BF16, .output = BD_BF16),
    GEMM("bias + gelu", BD_BF16, BD_BF16, .attributes.activation = BD_GELU),
    GEMM("residual in fp32", BD_BF16, BD_F32, .has_residual = true),
    GATE("gelu", BD_GELU),
    GATE("tanh gelu", BD_GELU_TANH),
    GATE("silu", BD_SILU),
    GEMM("each row's scale", BD_E4M3, .output = BD_F16),
    GEMM("deferred norm", BD_E4M3, BD_F16, BD_E4M3_SUM_SCALE, .defers_norm = true),
    GEMM("deferred norm + gelu", BD_E4M3, BD_E4M3, BD_E4M3_SUM_SCALE, {.activation = BD_GELU}, .defers_norm = true,
         .loudness = 300),
    GEMM("deferred norm + residual", BD_E4M3, BD_F16, BD_E4M3_ACTIVATION_SCALE, .has_residual = true,
         .defers_norm = true, .loudness = 1400),
    ATTENTION(16),
    ATTENTION(32),
    ATTENTION(64),
    ATTENTION(128),
};

const size_t bd_epilogue_case_count = BD_COUNT(bd_epilogue_cases);

static bd_tensor matrix(bd_dtype dtype, int64_t rows, int64_t width) {
  return (bd_tensor){.dtype = dtype, .dims = 2, .shape = {rows, width}};
}

static bd_tensor moments_of(int64_t width) { return matrix(BD_F32, ROWS, 2 * bd_ceil_div(width, BD_MOMENT_COLUMNS)); }

static void describe_gemm(const bd_epilogue_case *c, bd_call *call) {
  const bd_tensor vector = {.dtype = BD_F32, .dims = 1, .shape = {COLUMNS}};
  const bool is_fp8 = c->input == BD_E4M3;
  call->attributes.precision = is_fp8 ? BD_FP8 : BD_UNQUANTISED;
  call->in[BD_X].shape[1] = DEPTH;
  call->in[BD_WEIGHT] = matrix(is_fp8 ? BD_F16 : c->input, c->attributes.gated ? 2 * COLUMNS : COLUMNS, DEPTH);
  if (!c->attributes.gated) call->in[BD_BIAS] = vector;
  if (c->has_residual) call->in[BD_RESIDUAL] = call->out[0];
  if (c->defers_norm) call->in[BD_MOMENTS] = moments_of(c->has_residual ? COLUMNS : DEPTH);
  if (!c->has_residual || !c->defers_norm) return;
  call->in[BD_GAMMA] = vector;
  call->out[1] = moments_of(COLUMNS);
  if (!is_fp8) return;
  call->out[2] = matrix(BD_E4M3, ROWS, COLUMNS);
  call->out[2].fixed_scale = BD_E4M3_SUM_SCALE;
}

static void describe_attention(bd_call *call) {
  call->in[BD_X].shape[1] = 3 * HEADS_WIDTH;
  call->out[0].shape[1] = HEADS_WIDTH;
  call->attributes.group = 1;
  call->attributes.longest = call->attributes.reach_back = call->attributes.reach_ahead = SEQUENCE;
  call->attributes.score_scale = 1.0f / 16;
}

static bd_call describe(const bd_epilogue_case *c) {
  bd_call call = {c->op, c->attributes, .in[BD_X] = matrix(c->input, ROWS, COLUMNS),
                  .out[0] = matrix(c->output, ROWS, COLUMNS)};
  call.in[BD_X].fixed_scale = c->x_scale;
  if (c->output == BD_E4M3) call.out[0].fixed_scale = BD_E4M3_ACTIVATION_SCALE;
  if (c->op == BD_OP_LINEAR) describe_gemm(c, &call);
  if (c->op == BD_OP_ATTENTION) describe_attention(&call);
  return call;
}

/* Only a row's last third is ever loud: in attention, that is the values. */
static bd_status fill(bd_arena *arena, bd_tensor *tensor, uint64_t seed, float size, float loudness) {
  const int64_t width = bd_row_width(tensor);
  float values[3 * HEADS_WIDTH];
  char *data;
  BD_CHECK(BD_NEW(arena, data, bd_bytes(tensor)));
  tensor->data = data;
  for (int64_t row = 0; row < bd_row_count(tensor); row++) {
    const float loud = loudness != 0 && row % 7 == 0 ? loudness : 1;
    for (int64_t i = 0; i < width; i++)
      values[i] = size * bd_random_uniform(seed, row * width + i) * (3 * i < 2 * width ? 1 : loud);
    bd_write_row(tensor, row, values);
  }
  return BD_OK;
}

/* Means are near 0 and deviations near 1. With all in the first part, they suit any tiling. */
static void make_up_moments(const bd_call *call) {
  const float width = (float)bd_row_width(&call->in[bd_present(&call->in[BD_RESIDUAL]) ? BD_RESIDUAL : BD_X]);
  float *moments = call->in[BD_MOMENTS].data;
  for (int64_t row = 0; row < ROWS; row++) {
    moments[2 * row] = width * bd_random_uniform(1, row) / 2;
    moments[2 * row + 1] = width * (1.25f + bd_random_uniform(2, row) / 2);
  }
}

static bd_status fill_inputs(const bd_epilogue_case *c, bd_call *call, bd_arena *arena) {
  static const float sizes[BD_SLOTS] = {
      [BD_X] = 2, [BD_RESIDUAL] = 2, [BD_WEIGHT] = 0.2f, [BD_BIAS] = 1, [BD_GAMMA] = 2};
  const bd_slot loud = c->has_residual ? BD_RESIDUAL : BD_X;
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++)
    if (bd_present(&call->in[slot]))
      BD_CHECK(fill(arena, &call->in[slot], slot + 1, sizes[slot], slot == loud ? c->loudness : 0));
  if (c->defers_norm) make_up_moments(call);
  return BD_OK;
}

enum { ALIGNMENT = 256 };

/* Gives each operand and the workspace a place in one block, once that exists, and returns the block's size. */
static size_t lay_out(bd_call *call, char *block) {
  size_t used = bd_round_up(call->workspace_bytes, ALIGNMENT);
  call->workspace = block;
  for (int i = 0; i < BD_SLOTS + BD_OUTPUTS; i++) {
    bd_tensor *tensor = i < BD_SLOTS ? &call->in[i] : &call->out[i - BD_SLOTS];
    tensor->data = block && bd_present(tensor) ? block + used : NULL;
    used += bd_round_up(bd_max(bd_bytes(tensor), i == BD_WEIGHT ? call->packed_bytes : 0), ALIGNMENT);
  }
  return used;
}

/* The inputs are in host memory, and so will the results be. */
static bd_status run_from_host(bd_backend *backend, bd_call *on_host, bd_arena *arena) {
  const bd_kernel *kernel = &backend->kernels[on_host->op];
  bd_device *device = backend->device;
  bd_call call = *on_host;
  if (kernel->prepare) BD_CHECK(kernel->prepare(backend, &call));
  const size_t bytes = lay_out(&call, NULL);
  void *block;
  BD_CHECK(device->allocate(device, bytes, &block));
  lay_out(&call, block);
  bd_status status;
  BD_TRY(device->zero(device, block, bytes));
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++) {
    const bd_tensor *given = &on_host->in[slot];
    if (slot == BD_WEIGHT && call.packed_bytes)
      BD_TRY(kernel->pack(backend, &call, given->data));
    else if (bd_present(given))
      BD_TRY(device->upload(device, call.in[slot].data, given->data, bd_bytes(given)));
  }
  BD_TRY(kernel->run(backend, &call));
  for (int o = 0; o < BD_OUTPUTS && bd_present(&call.out[o]); o++) {
    char *result;
    BD_TRY(BD_NEW(arena, result, bd_bytes(&call.out[o])));
    BD_TRY(device->download(device, result, call.out[o].data, bd_bytes(&call.out[o])));
    on_host->out[o].data = result;
  }
done:
  device->release(device, block, bytes);
  return status;
}

/* As a mean and a root mean square, which are of one size. */
static void read_moments(float *values, const bd_tensor *moments, int64_t row) {
  const float *parts = moments->data;
  float sum = 0, squares = 0;
  for (int64_t part = 0; part < moments->shape[1] / 2; part++) {
    sum += parts[2 * (part * ROWS + row)];
    squares += parts[2 * (part * ROWS + row) + 1];
  }
  values[0] = sum / COLUMNS;
  values[1] = sqrtf(squares / COLUMNS);
}

static double row_error(const float *got, const float *want, int64_t width, float fixed_scale) {
  const double limit = fixed_scale != 0 ? fixed_scale * BD_E4M3_LARGEST : INFINITY;
  const double rounding = fixed_scale != 0 ? 1.0 / 16 : 0;
  double error = 0, largest = 0;
  bool has_nan = false;
  for (int64_t i = 0; i < width; i++) {
    has_nan |= isnan(got[i]);
    error = fmax(error, fabsf(got[i] - want[i]) - rounding * fabsf(want[i]));
    largest = fmax(largest, fabsf(want[i]));
  }
  if (has_nan) return largest > 0.98 * limit ? 0 : INFINITY;
  return largest < 1.02 * limit ? error / largest : INFINITY;
}

static double worst_error(const bd_call *got, const bd_call *want) {
  double worst = 0;
  for (int o = 0; o < BD_OUTPUTS && bd_present(&got->out[o]); o++) {
    const bool is_moments = o == 1;
    for (int64_t row = 0; row < ROWS; row++) {
      float a[COLUMNS], b[COLUMNS];
      (is_moments ? read_moments : bd_read_row)(a, &got->out[o], row);
      (is_moments ? read_moments : bd_read_row)(b, &want->out[o], row);
      worst = fmax(worst, row_error(a, b, is_moments ? 2 : got->out[o].shape[1], got->out[o].fixed_scale));
    }
  }
  return worst;
}

bd_status bd_run_epilogue_case(const bd_epilogue_case *c, bd_backend *backend, bd_arena *arena, double *error) {
  bd_backend *reference;
  bd_call got = describe(c);
  *error = 0;
  if (!bd_backend_takes(backend, &got)) return bd_fail(BD_ERR_DEVICE, "no kernel takes it");
  BD_CHECK(fill_inputs(c, &got, arena));
  bd_call want = got;
  for (int o = 0; o < BD_OUTPUTS; o++) {
    want.out[o].dtype = BD_F32;
    want.out[o].fixed_scale = 0;
  }
  BD_CHECK(bd_reference_open(&reference));
  BD_CHECK(run_from_host(reference, &want, arena));
  for (got.tiling = 1; got.tiling <= (c->op == BD_OP_LINEAR ? BD_GEMM_TILINGS : 1); got.tiling++) {
    BD_CHECK(run_from_host(backend, &got, arena));
    *error = fmax(*error, worst_error(&got, &want));
  }
  return BD_OK;
}
