#include "kernels/reference/widened.h"

#include <stdlib.h>

enum { ALIGNMENT = 256 };

static const bd_kernel *wrapped_kernel(const bd_backend *backend, const bd_call *call) {
  return &((const bd_widening_backend *)backend)->wrapped[call->op].kernel;
}

static bool is_narrow(const bd_tensor *tensor) { return bd_present(tensor) && bd_dtype_size(tensor->dtype) == 2; }

static bool needs_widening(const bd_backend *backend, const bd_call *call) {
  const bd_kernel *kernel = wrapped_kernel(backend, call);
  const unsigned dtypes = ((const bd_widening_backend *)backend)->wrapped[call->op].dtypes;
  const bd_tensor *x = &call->in[BD_X];
  return is_narrow(x) && (!(dtypes >> x->dtype & 1) || (kernel->accepts && !kernel->accepts(call)));
}

/* Gives a narrow tensor an fp32 place in the workspace, with the spare rows that kernels may touch. */
static void place(bd_tensor *tensor, char *workspace, size_t *used) {
  if (!is_narrow(tensor)) return;
  tensor->dtype = BD_F32;
  tensor->data = workspace ? workspace + *used : NULL;
  const size_t spare = BD_ROW_MULTIPLE * tensor->shape[tensor->dims - 1] * sizeof(float);
  *used += bd_round_up(bd_bytes(tensor) + spare, ALIGNMENT);
}

/* Turns a call into the one that the wrapped kernel sees, and gives the bytes of workspace that its copies take. */
static size_t widen_call(const bd_kernel *kernel, bd_call *call) {
  size_t used = 0;
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++) {
    if (slot == BD_WEIGHT && kernel->pack) call->in[slot].dtype = BD_F32;
    place(&call->in[slot], call->workspace, &used);
  }
  for (int o = 0; o < BD_OUTPUTS; o++) place(&call->out[o], call->workspace, &used);
  return used;
}

static bd_status prepare(bd_backend *backend, bd_call *call) {
  const bd_kernel *kernel = wrapped_kernel(backend, call);
  if (!needs_widening(backend, call)) return kernel->prepare ? kernel->prepare(backend, call) : BD_OK;
  bd_call wide = *call;
  const size_t copies = widen_call(kernel, &wide);
  const bd_status status = kernel->prepare ? kernel->prepare(backend, &wide) : BD_OK;
  call->state = wide.state;
  call->packed_bytes = wide.packed_bytes;
  call->workspace_stride = wide.workspace_stride;
  call->workspace_bytes = copies + wide.workspace_bytes;
  return status;
}

static bd_status pack(bd_backend *backend, const bd_call *call, const void *weight) {
  const bd_kernel *kernel = wrapped_kernel(backend, call);
  if (!needs_widening(backend, call)) return kernel->pack(backend, call, weight);
  bd_call wide = *call;
  widen_call(kernel, &wide);
  float *values = malloc(bd_max(bd_bytes(&wide.in[BD_WEIGHT]), 1));
  if (!values) return bd_fail(BD_ERR_MEMORY, "out of memory for a weight in fp32");
  bd_convert(values, BD_F32, weight, call->in[BD_WEIGHT].dtype, bd_elements(&call->in[BD_WEIGHT]));
  const bd_status status = kernel->pack(backend, &wide, values);
  free(values);
  return status;
}

static bd_status convert(bd_backend *backend, const bd_tensor *to, const bd_tensor *from) {
  if (to->data == from->data || !bd_elements(to)) return BD_OK;
  const bd_call copy = {.op = BD_OP_AFFINE, .attributes.score_scale = 1, .in[BD_X] = *from, .out[0] = *to};
  return backend->kernels[BD_OP_AFFINE].run(backend, &copy);
}

static bd_status run(bd_backend *backend, const bd_call *call) {
  const bd_kernel *kernel = wrapped_kernel(backend, call);
  if (!needs_widening(backend, call)) return kernel->run(backend, call);
  bd_call wide = *call;
  const size_t copies = widen_call(kernel, &wide);
  wide.workspace = (char *)call->workspace + copies;
  wide.workspace_bytes = call->workspace_bytes - copies;
  for (bd_slot slot = 0; slot < BD_SLOTS; slot++) BD_CHECK(convert(backend, &wide.in[slot], &call->in[slot]));
  BD_CHECK(kernel->run(backend, &wide));
  for (int o = 0; o < BD_OUTPUTS; o++) BD_CHECK(convert(backend, &call->out[o], &wide.out[o]));
  return BD_OK;
}

/* Widening overcomes every refusal, but that of a vocabulary kernel that takes only its fused form. */
static bool has_weight(const bd_call *call) { return bd_present(&call->in[BD_WEIGHT]); }

void bd_widen_kernel(bd_widening_backend *host, bd_op op, unsigned own_dtypes) {
  bd_kernel *kernel = &host->backend.kernels[op];
  host->wrapped[op].kernel = *kernel;
  host->wrapped[op].dtypes = own_dtypes;
  *kernel =
      (bd_kernel){.accepts = kernel->accepts && (op == BD_OP_TOP_K || op == BD_OP_TERM_WEIGHTS) ? has_weight : NULL,
                  .prepare = prepare,
                  .pack = kernel->pack ? pack : NULL,
                  .run = run,
                  .release = kernel->release};
}
