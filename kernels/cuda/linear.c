/* MATMUL, and LINEAR: a product, and then a row-wise pass for what the library leaves undone.
 * cuBLASLt adds the bias itself where that saves the pass. Its GELU is the tanh form, so it is not used. */
#include <stdlib.h>

#include "base/e4m3.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/hopper/products.h"

static bool is_fp8(const bd_call *call) { return call->attributes.precision == BD_FP8; }

bool bd_cuda_accepts_linear(const bd_call *call) {
  const bd_dtype dtype = call->in[BD_X].dtype, out_dtype = call->out[0].dtype;
  if (bd_present(&call->out[1])) return false;
  return is_fp8(call) || (call->in[BD_WEIGHT].dtype == dtype && (out_dtype == dtype || out_dtype == BD_F32));
}

/* As it lies on the card. An fp8 product's rows must be whole 16-byte pieces, so its weight gains rows of zeros. */
static bd_tensor stored_weight(const bd_call *call) {
  bd_tensor weight = call->in[BD_WEIGHT];
  if (is_fp8(call)) weight.dtype = BD_E4M3, weight.shape[0] = bd_e4m3_stride(weight.shape[0]);
  return weight;
}

/* Whether the library can write where the result belongs. */
static bool sums_in_place(const bd_cuda *cuda, const bd_call *call) {
  const bd_tensor *out = call->out;
  return !is_fp8(call) || (cuda->blas_scales && out->dtype != BD_E4M3 && stored_weight(call).shape[0] == out->shape[1]);
}

/* Sums that lack their scales would overflow fp16. */
static bd_tensor sums_of(const bd_cuda *cuda, const bd_call *call) {
  if (sums_in_place(cuda, call)) return call->out[0];
  return (bd_tensor){call->workspace, call->out[0].dtype == BD_F32 ? BD_F32 : BD_BF16, .dims = 2,
                     .shape = {call->out[0].shape[0], stored_weight(call).shape[0]}};
}

/* Only for whole 16-byte rows of a 16-bit type: there every card has a kernel for it, and the pass is worth saving. */
static bool library_adds_bias(const bd_cuda *cuda, const bd_call *call) {
  const int64_t *weight = call->in[BD_WEIGHT].shape;
  return bd_present(&call->in[BD_BIAS]) && call->attributes.activation == BD_IDENTITY && call->out[0].dtype != BD_F32 &&
         weight[0] % 8 == 0 && weight[1] % 8 == 0 && sums_in_place(cuda, call);
}

/* The library wants the bias in the output's type. A constant one is loaded so. */
bool bd_cuda_narrows_bias(const bd_backend *backend, const bd_call *call) {
  const bd_cuda *cuda = (const bd_cuda *)backend;
  return !bd_hopper_takes(cuda, call) && library_adds_bias(cuda, call);
}

/* Any other is cast into the workspace. */
static bd_tensor narrow_bias(const bd_call *call) {
  bd_tensor bias = call->in[BD_BIAS];
  if (bias.dtype == call->out[0].dtype) return bias;
  bias.dtype = call->out[0].dtype;
  bias.data = call->workspace;
  return bias;
}

bd_status bd_cuda_prepare_linear(bd_backend *backend, bd_call *call) {
  const bd_cuda *cuda = (const bd_cuda *)backend;
  const bd_tensor bias = narrow_bias(call), sums = sums_of(cuda, call), weight = stored_weight(call);
  if (is_fp8(call)) call->packed_bytes = bd_bytes(&weight);
  if (bd_has_fused_epilogue(call)) return BD_OK;
  if (library_adds_bias(cuda, call)) call->workspace_bytes = bd_bytes(&bias);
  if (!sums_in_place(cuda, call)) call->workspace_bytes = bd_bytes(&sums);
  return BD_OK;
}

bd_status bd_cuda_pack_linear(bd_backend *backend, const bd_call *call, const void *weight) {
  const bd_tensor *given = &call->in[BD_WEIGHT];
  const int64_t width = given->shape[1];
  bd_tensor packed = stored_weight(call);
  packed.data = calloc(1, call->packed_bytes + width * sizeof(float));
  if (!packed.data) return bd_fail(BD_ERR_MEMORY, "out of memory for a weight in e4m3");
  float *values = (float *)((char *)packed.data + call->packed_bytes);
  for (int64_t row = 0; row < given->shape[0]; row++) {
    bd_convert(values, BD_F32, (const char *)weight + row * bd_row_bytes(given->dtype, width), given->dtype, width);
    bd_quantise_row(&packed, row, values);
  }
  const bd_status status = backend->device->upload(backend->device, given->data, packed.data, call->packed_bytes);
  free(packed.data);
  return status;
}

bd_status bd_cuda_linear(bd_cuda *cuda, const bd_call *call) {
  const bd_tensor *x = &call->in[BD_X], *bias = &call->in[BD_BIAS];
  const bd_tensor weight = stored_weight(call), sums = sums_of(cuda, call);
  bd_cuda_product product = {.x = x->data,
                             .weight = weight.data,
                             .out = sums.data,
                             .dtype = x->dtype,
                             .out_dtype = sums.dtype,
                             .rows = bd_row_count(x),
                             .columns = weight.shape[0],
                             .inner = is_fp8(call) ? bd_e4m3_stride(weight.shape[1]) : weight.shape[1],
                             .out_stride = weight.shape[0]};
  bd_cuda_scales left_over = {0};
  if (is_fp8(call))
    *(cuda->blas_scales ? &product.scales : &left_over) = (bd_cuda_scales){bd_e4m3_scales(x), bd_e4m3_scales(&weight)};
  if (library_adds_bias(cuda, call)) {
    const bd_call cast = {.op = BD_OP_CAST, .in[BD_X] = *bias, .out[0] = narrow_bias(call)};
    if (cast.out[0].data != bias->data) BD_CHECK(bd_cuda_rowwise(cuda, &cast));
    product.bias = cast.out[0].data;
    return bd_cuda_multiply(cuda, call, &product);
  }
  BD_CHECK(bd_cuda_multiply(cuda, call, &product));
  if (sums_in_place(cuda, call) && !bd_present(bias) && call->attributes.activation == BD_IDENTITY) return BD_OK;
  const bd_call finish = {.op = BD_OP_ACTIVATION,
                          .attributes = call->attributes,
                          .in[BD_X] = sums,
                          .in[BD_BIAS] = *bias,
                          .out[0] = call->out[0]};
  return bd_cuda_finish_product(cuda, &finish, left_over);
}

bd_status bd_cuda_matmul(bd_cuda *cuda, const bd_call *call) {
  enum { MOST_MATRICES = 1 << 15 }; /* The library's kernels may give a batch to a grid's z, which ends at 65,535. */
  const bd_tensor *x = &call->in[BD_X], *out = call->out;
  const int64_t m = out->shape[out->dims - 2], n = bd_row_width(out), k = bd_row_width(x);
  if (k == 0) return bd_cuda_rowwise(cuda, &(bd_call){.op = BD_OP_ADD, .out[0] = *out}); /* a sum of no terms */
  const int64_t matrices = bd_row_count(out) / m, size = bd_dtype_size(x->dtype);
  for (int64_t first = 0; first < matrices; first += MOST_MATRICES) {
    const bd_cuda_product product = {.x = (const char *)x->data + first * m * k * size,
                                     .weight = (const char *)call->in[BD_Y].data + first * k * n * size,
                                     .out = (char *)out->data + first * m * n * bd_dtype_size(out->dtype),
                                     .dtype = x->dtype,
                                     .out_dtype = out->dtype,
                                     .rows = m,
                                     .columns = n,
                                     .inner = k,
                                     .out_stride = n,
                                     .inner_first = true,
                                     .batch = bd_min(matrices - first, MOST_MATRICES)};
    BD_CHECK(bd_cuda_multiply(cuda, call, &product));
  }
  return BD_OK;
}
