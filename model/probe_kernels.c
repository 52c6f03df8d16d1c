/* Times a back end's kernels on seeded data. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"
#include "model/probes.h"
#include "placement/ops.h"

enum { NOISE_VALUES = 1 << 14, LONGEST_ROW = 512, SAMPLES = 5, MOST_REPEATS = 256 };
static const double sample_seconds = 1e-3, too_slow_seconds = 15e-3, one_sample_seconds = 0.1;

/* More is taken for another job, which will not be there whenever these rates are used. */
static const double most_interrupted = 0.1;

/* A call with its largest shapes, and the device memory that it holds. */
typedef struct {
  bd_backend *backend;
  bd_call call;
  int64_t copies, next_copy; /* of the weight, which are read in turn so that no cache holds them */
  size_t copy_bytes;
  struct {
    void *data;
    size_t bytes;
  } blocks[BD_SLOTS + BD_OUTPUTS + 1];
  int block_count;
} probe;

static bd_tensor matrix(bd_dtype dtype, int64_t rows, int64_t columns) {
  return (bd_tensor){.dtype = dtype, .dims = 2, .shape = {rows, columns}};
}

static bd_tensor vector(bd_dtype dtype, int64_t length) {
  return (bd_tensor){.dtype = dtype, .dims = 1, .shape = {length}};
}

static bd_status allocate(probe *p, size_t bytes, void **out) {
  if (!bytes) return BD_OK;
  BD_CHECK(p->backend->device->allocate(p->backend->device, bytes, out));
  p->blocks[p->block_count].data = *out;
  p->blocks[p->block_count++].bytes = bytes;
  return BD_OK;
}

/* Zeros would flatter a processor that slows down as it heats up. */
static bd_status fill(bd_device *device, void *to, const bd_tensor *tensor) {
  float noise[NOISE_VALUES], typed[NOISE_VALUES];
  for (int i = 0; i < NOISE_VALUES; i++) noise[i] = ((float)(bd_random_bits(1, i) % 2001) - 1000) / 1e4F;
  bd_convert(typed, tensor->dtype, noise, BD_F32, NOISE_VALUES);
  const size_t bytes = bd_bytes(tensor), piece = NOISE_VALUES * bd_dtype_size(tensor->dtype);
  for (size_t done = 0; done < bytes; done += piece)
    BD_CHECK(device->upload(device, (char *)to + done, typed, bd_min(piece, bytes - done)));
  return BD_OK;
}

static bd_status make_weights(probe *p) {
  bd_device *device = p->backend->device;
  bd_tensor *weight = &p->call.in[BD_WEIGHT];
  p->copy_bytes = bd_round_up(p->call.packed_bytes ? p->call.packed_bytes : bd_bytes(weight), 256);
  BD_CHECK(allocate(p, p->copies * p->copy_bytes, &weight->data));
  if (p->call.packed_bytes) {
    void *plain;
    BD_CHECK(bd_host.allocate(&bd_host, bd_bytes(weight), &plain));
    bd_status status = fill(&bd_host, plain, weight);
    if (status == BD_OK) status = p->backend->kernels[p->call.op].pack(p->backend, &p->call, plain);
    bd_host.release(&bd_host, plain, bd_bytes(weight));
    BD_CHECK(status);
  } else {
    BD_CHECK(fill(device, weight->data, weight));
  }
  for (int64_t copy = 1; copy < p->copies; copy++)
    BD_CHECK(device->copy(device, (bd_strided){(char *)weight->data + copy * p->copy_bytes, p->copy_bytes},
                          (bd_strided){weight->data, p->copy_bytes}, p->copy_bytes, 1));
  return BD_OK;
}

static bd_status open_probe(probe *p) {
  bd_call *call = &p->call;
  const bd_kernel *kernel = &p->backend->kernels[call->op];
  if (kernel->prepare) BD_CHECK(kernel->prepare(p->backend, call));
  for (bd_tensor *in = call->in; in < call->in + BD_SLOTS; in++) {
    if (in == &call->in[BD_WEIGHT] || !bd_present(in)) continue;
    BD_CHECK(allocate(p, bd_bytes(in), &in->data));
    if (in->dtype != BD_I32) BD_CHECK(fill(p->backend->device, in->data, in));
  }
  for (int i = 0; i < BD_OUTPUTS; i++) BD_CHECK(allocate(p, bd_bytes(&call->out[i]), &call->out[i].data));
  BD_CHECK(allocate(p, call->workspace_bytes, &call->workspace));
  return p->copies ? make_weights(p) : BD_OK;
}

static void close_probe(probe *p) {
  if (p->call.state) p->backend->kernels[p->call.op].release(p->backend, p->call.state);
  for (int i = 0; i < p->block_count; i++)
    p->backend->device->release(p->backend->device, p->blocks[i].data, p->blocks[i].bytes);
}

/* For how long this thread has been ready to run while another had its core, or 0 if Linux does not say. */
static double seconds_kept_waiting(void) {
  char line[96] = "", *rest;
  FILE *file = fopen("/proc/thread-self/schedstat", "re");
  if (!file) return 0;
  const bool read = fgets(line, sizeof line, file);
  fclose(file);
  strtoull(line, &rest, 10);
  return read ? 1e-9 * (double)strtoull(rest, NULL, 10) : 0;
}

/* Without the time that other processes took, so that a busy moment is not kept as a slow kernel. */
static bd_status time_repeats(probe *p, bd_call *call, int repeats, double *seconds) {
  const double waited = seconds_kept_waiting(), start = bd_now();
  for (int i = 0; i < repeats; i++) {
    if (p->copies)
      call->in[BD_WEIGHT].data = (char *)p->call.in[BD_WEIGHT].data + p->next_copy++ % p->copies * p->copy_bytes;
    BD_CHECK(p->backend->kernels[call->op].run(p->backend, call));
  }
  BD_CHECK(p->backend->device->synchronize(p->backend->device));
  const double elapsed = bd_now() - start, lost = p->backend->device->is_host ? seconds_kept_waiting() - waited : 0;
  *seconds = (lost < elapsed ? elapsed - lost : elapsed) / repeats;
  return BD_OK;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bd_status time_call(probe *p, bd_call *call, double *seconds) {
  double samples[SAMPLES];
  /* A library may choose or load its kernel in the first run. */
  for (int run = 0; run < 2; run++) BD_CHECK(time_repeats(p, call, 1, seconds));
  if (*seconds > one_sample_seconds) return BD_OK;
  const int repeats = (int)fmin(ceil(sample_seconds / *seconds), MOST_REPEATS);
  for (int i = 0; i < SAMPLES; i++) BD_CHECK(time_repeats(p, call, repeats, &samples[i]));
  qsort(samples, SAMPLES, sizeof *samples, ascending);
  *seconds = samples[SAMPLES / 2];
  return BD_OK;
}

/* Each of these narrows a probe's call to one point's size, and gives the amount of work in it. */
typedef bd_status (*narrowing)(const probe *p, int64_t size, bd_call *call, double *work);

static bd_status to_rows(const probe *p, int64_t rows, bd_call *call, double *work) {
  (void)p;
  call->in[BD_X].shape[0] = call->in[BD_Y].shape[0] = call->out[0].shape[0] = call->out[1].shape[0] = rows;
  *work = (double)bd_max(bd_elements(&call->in[BD_WEIGHT]), 1);
  return BD_OK;
}

static bd_status to_length(const probe *p, int64_t length, bd_call *call, double *work) {
  const int64_t sequences = bd_min(call->in[BD_X].shape[0] / length, LONGEST_ROW);
  int32_t offsets[LONGEST_ROW + 1];
  for (int64_t i = 0; i <= sequences; i++) offsets[i] = (int32_t)(i * length);
  call->in[BD_X].shape[0] = call->out[0].shape[0] = sequences * length;
  call->in[BD_OFFSETS].shape[0] = sequences + 1;
  *work = (double)bd_elements(&call->out[0]);
  bd_device *device = p->backend->device;
  BD_CHECK(device->upload(device, call->in[BD_OFFSETS].data, offsets, bd_bytes(&call->in[BD_OFFSETS])));
  return p->backend->begin_batch
             ? p->backend->begin_batch(p->backend, call->lane, offsets, sequences, offsets[sequences])
             : BD_OK;
}

static bd_status time_points(probe *p, narrowing narrow, double launch, bd_curve *curve) {
  double seconds = 0, work;
  for (int point = 0; point < BD_CURVE_POINTS; point++) {
    if (point > 1 && seconds > too_slow_seconds) {
      bd_extend_curve(curve, point);
      continue;
    }
    bd_call call = p->call;
    BD_CHECK(narrow(p, (int64_t)curve->size[point], &call, &work));
    BD_CHECK(time_call(p, &call, &seconds));
    curve->seconds[point] = fmax(seconds - launch, seconds / 10) / work;
  }
  return BD_OK;
}

/* Collective, so that ranks compete for memory and power as they do in a run. */
static bd_status time_curve(const bd_session *session, probe p, narrowing narrow, double launch, bd_curve *curve) {
  p.backend = session->backend;
  bd_status status = bd_agree(&session->world, open_probe(&p));
  if (status == BD_OK) status = bd_agree(&session->world, time_points(&p, narrow, launch, curve));
  close_probe(&p);
  return status;
}

/* Residual + norm, as it follows each half of a layer. On one row, its time is that of any step. */
static bd_status time_row_wise(const bd_session *session, int64_t width, const bd_curve *by_rows,
                               bd_kernel_rates *out) {
  const int64_t rows = (int64_t)by_rows->size[BD_CURVE_POINTS - 1];
  const bd_tensor stream = matrix(session->numerics.residuals, rows, width);
  probe p = {.call = {.op = BD_OP_LAYER_NORM, .attributes.epsilon = 1e-5F, .in[BD_X] = stream, .out[0] = stream}};
  p.call.in[BD_GAMMA] = p.call.in[BD_BETA] = vector(BD_F32, width);
  if (!session->backend->plain_only) p.call.in[BD_Y] = stream;
  out->row_wise = *by_rows;
  BD_CHECK(time_curve(session, p, to_rows, 0, &out->row_wise));
  out->launch = out->row_wise.seconds[0];
  for (int point = 0; point < BD_CURVE_POINTS; point++) {
    out->row_wise.size[point] *= (double)((2 + bd_present(&p.call.in[BD_Y])) * width * bd_dtype_size(stream.dtype));
    out->row_wise.seconds[point] = fmax(out->row_wise.seconds[point] - out->launch, 0);
  }
  return BD_OK;
}

static probe product_probe(const bd_session *session, const bd_probe_sizes *sizes, int64_t rows, bool widens) {
  const int64_t from = widens ? sizes->hidden : sizes->inner, to = widens ? sizes->inner : sizes->hidden;
  const bd_dtype dtype = session->numerics.operands, operand = session->numerics.products == BD_FP8 ? BD_E4M3 : dtype;
  probe p = {.call = {.op = BD_OP_LINEAR,
                      .attributes.precision = session->numerics.products,
                      .in = {[BD_X] = matrix(operand, rows, from), [BD_WEIGHT] = matrix(dtype, to, from)},
                      .out[0] = matrix(dtype, rows, to)},
             .copies = bd_max(sizes->weights / (from * to), 1)};
  if (!widens || session->backend->plain_only) return p;
  p.call.attributes.activation = (bd_activation)sizes->activation;
  p.call.in[BD_BIAS] = vector(BD_F32, to);
  return p;
}

static probe attention_probe(const bd_session *session, const bd_probe_sizes *sizes, int64_t tokens) {
  const int64_t width = bd_round_up(sizes->hidden, sizes->head_size);
  const bd_dtype dtype = session->numerics.operands;
  return (probe){
      .call = {.op = BD_OP_ATTENTION,
               .attributes = {.head_size = (int)sizes->head_size,
                              .group = 1,
                              .reach_back = LONGEST_ROW,
                              .reach_ahead = LONGEST_ROW,
                              .score_scale = 1,
                              .longest = LONGEST_ROW},
               .in = {[BD_X] = matrix(dtype, tokens, 3 * width), [BD_OFFSETS] = vector(BD_I32, LONGEST_ROW + 1)},
               .out[0] = matrix(dtype, tokens, width)}};
}

static bd_status time_kernels(const bd_session *session, const bd_probe_sizes *sizes, bd_kernel_rates *out) {
  const int64_t rows = session->backend->device->is_host ? 2048 : 16384; /* enough to keep it busy */
  const bd_curve by_rows = {.size = {1, 8, 32, 128, 512, (double)rows}};
  BD_CHECK(time_row_wise(session, sizes->hidden, &by_rows, out));
  out->product = out->activated_product = by_rows;
  BD_CHECK(time_curve(session, product_probe(session, sizes, rows, false), to_rows, out->launch, &out->product));
  BD_CHECK(
      time_curve(session, product_probe(session, sizes, rows, true), to_rows, out->launch, &out->activated_product));
  const double product_seconds = (double)(sizes->hidden * sizes->inner) * bd_curve_at(&out->product, (double)rows);
  const int64_t tokens = product_seconds < too_slow_seconds / 4 ? rows : LONGEST_ROW;
  out->attention = (bd_curve){.size = {8, 32, 64, 128, 256, LONGEST_ROW}};
  return time_curve(session, attention_probe(session, sizes, tokens), to_length, out->launch, &out->attention);
}

bd_status bd_probe_kernels(const bd_session *session, const bd_probe_sizes *sizes, bd_kernel_rates *out) {
  const double waited = seconds_kept_waiting(), start = bd_now();
  BD_CHECK(time_kernels(session, sizes, out));
  if (session->backend->device->is_host)
    out->interrupted = fmin((seconds_kept_waiting() - waited) / (bd_now() - start), most_interrupted);
  return BD_OK;
}
