/* `bert_dist doctor`: shows the ranks, and checks every collective and every kernel. */
#include <math.h>
#include <string.h>

#include "base/printable.h"
#include "dist/watchdog.h"
#include "dist/world.h"
#include "launch/call_cases.h"
#include "launch/commands.h"
#include "launch/doctor_paths.h"
#include "launch/epilogue_cases.h"
#include "launch/kernel_cases.h"
#include "launch/parquet/parquet.h"
#include "model/arithmetic.h"
#include "model/paths/qualify.h"

/* The largest error in a row, as a share of the row's largest value. */
static const double tolerances[] = {[BD_F32] = 5e-5, [BD_F16] = 5e-3, [BD_BF16] = 3e-2};
static const double INT16_TOLERANCE = 2e-3, INT8_TOLERANCE = 0.1;

typedef struct {
  const bd_session *session;
  bd_mesh mesh;
  bd_links links;
  bd_arena arena;
  int passed, failed;
  int failed_in_fp8; /* of those; no job takes fp8 unasked, so it has a verdict of its own */
} doctor;

typedef struct {
  int count;
  bd_tensor values[BD_MAX_RESULTS]; /* in host memory, as fp32 or int32 */
} results;

static bd_status fetch_results(bd_arena *arena, const bd_program *program, results *out) {
  out->count = program->graph->result_count;
  for (int i = 0; i < out->count; i++) {
    bd_tensor *value = &out->values[i];
    *value = bd_program_result(program, i);
    float *stored, *wide;
    BD_CHECK(BD_NEW(arena, stored, bd_elements(value)));
    BD_CHECK(BD_NEW(arena, wide, bd_elements(value)));
    BD_CHECK(bd_program_fetch(program, i, stored));
    const bd_dtype dtype = value->dtype == BD_I32 ? BD_I32 : BD_F32;
    bd_convert(wide, dtype, stored, value->dtype, bd_elements(value));
    value->data = wide;
    value->dtype = dtype;
  }
  return BD_OK;
}

static bd_status run_case(doctor *d, const bd_kernel_case *c, bd_backend *backend, const bd_numerics *n,
                          const bd_mesh *mesh, results *out) {
  bd_graph graph = {0};
  bd_program program = {0};
  bd_batch batch = {0};
  backend->takes_stand_ins = c->on_stand_ins;
  bd_scope root = bd_root_scope(&graph, n->operands);
  root.precision = n->products;
  root.stream = n->residuals;
  const bd_batch_inputs inputs = bd_declare_batch(root, BD_CASE_LONGEST);
  c->build(root, c, &inputs);
  bd_status status = bd_case_batch(c, &batch);
  bd_sizes sizes[BD_LANES] = {0};
  bd_batch_sizes(&batch, sizes);
  bd_sizes bounds = sizes[0]; /* As in a job, the batch does not fill the program. */
  for (bd_symbol symbol = BD_TOKENS; symbol <= BD_MASKS; symbol++) bounds.of[symbol] += 21;
  if (status == BD_OK) status = bd_program_compile(&program, &graph, mesh, &bounds, backend);
  if (status == BD_OK) status = bd_program_load(&program, (bd_weight_reader){.read = bd_case_weights});
  BD_TRY(bd_agree(&d->session->world, status));
  bd_watchdog_busy(true);
  status = bd_batch_run(&batch, &inputs, &program, &d->links);
  if (status == BD_OK) status = fetch_results(&d->arena, &program, out);
  bd_watchdog_busy(false);
  BD_TRY(bd_agree(&d->session->world, status));
done:
  bd_batch_free(&batch);
  bd_program_free(&program);
  bd_graph_free(&graph);
  return status;
}

static double worst_row_error(const bd_tensor *got, const bd_tensor *want) {
  double worst = 0;
  for (int64_t row = 0; row < want->shape[0]; row++) {
    const float *a = (const float *)got->data + row * want->shape[1],
                *b = (const float *)want->data + row * want->shape[1];
    double error = 0, scale = want->shape[1] == 1 ? 1 : 1e-30;
    for (int64_t i = 0; i < want->shape[1]; i++) {
      error = isfinite(a[i]) ? fmax(error, fabsf(a[i] - b[i])) : INFINITY;
      scale = fmax(scale, fabsf(b[i]));
    }
    worst = fmax(worst, error / scale);
  }
  return worst;
}

/* The cases' logits are exact in every dtype, so nothing may swap two tokens. */
static double token_error(const bd_tensor *got, const bd_tensor *want) {
  return memcmp(got->data, want->data, bd_bytes(want)) == 0 ? 0 : INFINITY;
}

static void report(doctor *d, const char *name, bd_dtype dtype, bd_status status, const char *detail) {
  status = bd_agree(&d->session->world, status);
  *(status == BD_OK ? &d->passed : &d->failed) += 1;
  if (d->session->world.rank == 0)
    printf("  %-5s %-5s %-47s %s\n", status == BD_OK ? "ok" : "FAIL", bd_dtype_name(dtype), name,
           status == BD_OK ? detail : bd_printable(bd_error()).text);
}

static void report_error(doctor *d, const char *name, bd_dtype dtype, bd_status status, double error,
                         double tolerance) {
  char detail[64];
  snprintf(detail, sizeof detail, "error %.1e", error);
  if (error > tolerance) status = bd_fail(BD_ERR_DEVICE, "%s, above %.0e", detail, tolerance);
  report(d, name, dtype, status, detail);
}

/* Whether the kernels of this type are checked on their own. fp8's cases take those along that it needs. */
static bool checks_dtype(const doctor *d, bd_dtype dtype) {
  const bd_session *session = d->session;
  if (session->numerics.products == BD_FP8) return false;
  if (bd_is_auto(&session->options)) return session->backend->dtypes >> dtype & 1;
  return dtype == session->numerics.operands;
}

/* Collective. With no --dtype, all that these ranks can run; with one, all that a job could get from it. */
static bool checks_numerics(const doctor *d, const bd_numerics *n) {
  const bd_model_options *options = &d->session->options;
  if (!n->products) return checks_dtype(d, n->operands);
  if (n->products == BD_FP8 && n->operands == BD_F32) return false; /* only the reference back end's */
  if (!bd_all_can_run(d->session, n)) return false;
  return !options->dtype || bd_chose(options->dtype, n->dtype) || (bd_is_auto(options) && !bd_is_8_bit(n->products));
}

/* The cases that have a tolerance for fp8 are those of all quantised products. */
static bool checks_case(const doctor *d, const bd_kernel_case *c, const bd_numerics *n) {
  if (c->gpu_only && d->session->backend->device->is_host) return false;
  if (n->operands != BD_F32 && c->needs_fusion && d->session->backend->plain_only) return false;
  return (c->fp8_tolerance > 0) == (n->products != BD_UNQUANTISED) && checks_numerics(d, n);
}

/* The reference has fp8 products too, but for integer ones it rounds nothing. */
static double tolerance_of(const bd_kernel_case *c, const bd_numerics *n) {
  if (n->products == BD_FP8) return c->fp8_tolerance;
  if (n->products == BD_INT8) return INT8_TOLERANCE;
  return n->products ? fmax(INT16_TOLERANCE, tolerances[n->operands]) : tolerances[n->operands];
}

static bd_status check_case(doctor *d, const bd_kernel_case *c) {
  const bd_mesh whole = bd_mesh_of(1, 0, 1, 1);
  bd_backend *reference;
  results wanted[2] = {0}, got = {0}; /* without fp8 products, and with them */
  for (const bd_numerics *n = bd_all_numerics; n < bd_all_numerics + bd_numerics_count; n++) {
    if (!checks_case(d, c, n)) continue;
    const bool is_fp8 = n->products == BD_FP8;
    const bool fixes_scales = is_fp8 && n->operands == BD_F16 && d->session->backend->defers_norm;
    BD_CHECK((fixes_scales ? bd_fusing_reference_open : bd_reference_open)(&reference));
    const bd_numerics exact = bd_numerics_of(is_fp8 ? BD_FP8 : BD_UNQUANTISED, BD_F32);
    results *want = &wanted[is_fp8];
    if (!want->count || is_fp8) BD_CHECK(run_case(d, c, reference, &exact, &whole, want));
    bd_status status = run_case(d, c, d->session->backend, n, &d->mesh, &got);
    double error = 0;
    for (int i = 0; status == BD_OK && i < want->count; i++)
      error = fmax(error, want->values[i].dtype == BD_I32 ? token_error(&got.values[i], &want->values[i])
                                                          : worst_row_error(&got.values[i], &want->values[i]));
    char name[80];
    snprintf(name, sizeof name, "%s%s%s", n->products ? bd_products_name(n) : "", n->products ? " " : "", c->name);
    const int failed_before = d->failed;
    report_error(d, name, n->operands, status, error, tolerance_of(c, n));
    if (is_fp8) d->failed_in_fp8 += d->failed - failed_before;
  }
  return BD_OK;
}

static void check_call(doctor *d, const bd_call_case *c, bd_dtype dtype) {
  bd_backend *reference;
  bd_status status = bd_reference_open(&reference);
  double error = 0;
  for (int variant = 0; status == BD_OK && variant < bd_call_variants(c); variant++) {
    bd_tensor want[BD_OUTPUTS], got[BD_OUTPUTS];
    status = bd_run_call_case(c, variant, reference, dtype, &d->arena, want);
    if (status == BD_OK) status = bd_run_call_case(c, variant, d->session->backend, dtype, &d->arena, got);
    for (int o = 0; status == BD_OK && o < BD_OUTPUTS; o++) error = fmax(error, worst_row_error(&got[o], &want[o]));
    bd_arena_reset(&d->arena);
  }
  report_error(d, c->name, dtype, status, error, tolerances[dtype]);
}

/* If every rank has just used them. It wants no link open. */
static bd_status check_epilogues(doctor *d) {
  static const double E4M3_TOLERANCE = 2e-2; /* Tensor cores sum e4m3 more coarsely than fp32. */
  bd_backend *backend = d->session->backend;
  const bd_path_choice choice = {.paths = bd_path_with_needs(BD_PATH_DEFERRED_NORMS)};
  if (!backend->gpu || bd_sum(&d->session->world, !backend->defers_norm)) return BD_OK;
  BD_CHECK(bd_agree(&d->session->world, backend->gpu->use_paths(backend, &choice)));
  for (const bd_epilogue_case *c = bd_epilogue_cases; c < bd_epilogue_cases + bd_epilogue_case_count; c++) {
    const bool is_fp8 = c->input == BD_E4M3 || c->output == BD_E4M3;
    const bd_numerics numerics = is_fp8 ? bd_numerics_of(BD_FP8, BD_F16) : bd_numerics_of(BD_UNQUANTISED, c->input);
    if (!checks_numerics(d, &numerics)) continue;
    double error;
    const bd_status status = bd_run_epilogue_case(c, backend, &d->arena, &error);
    const int failed_before = d->failed;
    report_error(d, c->name, c->input, status, error, c->input == BD_E4M3 ? E4M3_TOLERANCE : tolerances[c->input]);
    if (is_fp8) d->failed_in_fp8 += d->failed - failed_before;
    bd_arena_reset(&d->arena);
  }
  return BD_OK;
}

enum { PIECE = 25003 };

/* Small whole numbers, whose sums are exact in every type. */
static float contribution(int rank, int64_t i) { return (float)((i + 3 * rank) % 7 - 3); }

static float expected(bd_transfer_kind kind, const bd_group *world, int64_t i) {
  const int64_t own = (int64_t)world->rank * PIECE;
  if (kind == BD_GATHER_ALL) return contribution(i / PIECE, i % PIECE);
  if (kind == BD_EXCHANGE) return contribution(i / PIECE, own + i % PIECE);
  float sum = 0;
  for (int rank = 0; rank < world->size; rank++) sum += contribution(rank, kind == BD_SUM_ALL ? i : own + i);
  return sum;
}

static bd_status check_collective(doctor *d, bd_collectives *collectives, bd_transfer_kind kind, bd_dtype dtype) {
  bd_device *device = d->session->backend->device;
  const bd_group *world = &d->session->world;
  const int64_t count = (int64_t)world->size * PIECE;
  const size_t bytes = count * bd_dtype_size(dtype);
  bd_transfer transfer = {kind, .dtype = dtype};
  void *from = NULL;
  float *wide, *stored;
  bd_status status = BD_NEW(&d->arena, wide, 2 * count);
  if (status == BD_OK) status = BD_NEW(&d->arena, transfer.sent, 2 * world->size);
  if (status == BD_OK) status = device->allocate(device, bytes, &from);
  if (status == BD_OK) status = device->allocate(device, bytes, &transfer.to);
  const bd_status agreed = bd_agree(world, status);
  if (status != BD_OK || agreed != BD_OK) {
    status = agreed;
    goto done;
  }
  transfer.from = from;
  transfer.received = transfer.sent + world->size;
  for (int peer = 0; peer < world->size; peer++) {
    transfer.received[peer] = bd_shard(count, 1, world->size, peer);
    transfer.sent[peer] = transfer.received[kind == BD_GATHER_ALL ? 0 : peer];
  }
  stored = wide + count;
  for (int64_t i = 0; i < count; i++) wide[i] = contribution(world->rank, i);
  bd_convert(stored, dtype, wide, BD_F32, count);
  BD_TRY(bd_agree(world, device->upload(device, from, stored, bytes)));
  BD_TRY(collectives->start(collectives, 0, &transfer));
  BD_TRY(collectives->finish(collectives, 0, &transfer));
  BD_TRY(device->download(device, stored, transfer.to, bytes));
  bd_convert(wide, BD_F32, stored, dtype, count);
  for (int64_t i = 0; i < (kind == BD_SUM_PIECES ? PIECE : count); i++)
    if (wide[i] != expected(kind, world, i))
      BD_TRY(bd_fail(BD_ERR_DEVICE, "value %ld is %g, not %g", (long)i, wide[i], expected(kind, world, i)));
done:
  device->release(device, from, bytes);
  device->release(device, transfer.to, bytes);
  return status;
}

/* Over all ranks. */
static bd_status check_collectives(doctor *d) {
  static const bd_op ops[] = {BD_OP_ALL_TO_ALL, BD_OP_ALL_GATHER, BD_OP_REDUCE_SCATTER, BD_OP_ALL_REDUCE};
  const bd_group *world = &d->session->world;
  const bd_mesh line = bd_mesh_of(world->size, world->rank, world->size, 1);
  const bd_status status = bd_links_open(&d->links, d->session->backend, world, &line, false);
  bd_collectives *all = d->links.collectives[BD_TENSOR_AXIS];
  for (const bd_op *op = ops; status == BD_OK && all && op < ops + BD_COUNT(ops); op++)
    for (bd_dtype dtype = BD_F32; dtype <= BD_BF16; dtype++)
      if (dtype == BD_F32 || checks_dtype(d, dtype))
        report(d, bd_op_name(*op), dtype, check_collective(d, all, bd_operations[*op].transfer, dtype), all->name);
  bd_links_close(&d->links);
  return status;
}

static bd_status print_ranks(doctor *d) {
  const bd_session *session = d->session;
  char mine[320] = "", (*all)[sizeof mine];
  BD_CHECK(bd_agree(&session->world, BD_NEW(&d->arena, all, session->world.size)));
  snprintf(mine, sizeof mine, "%s: %s (%s)", bd_who_am_i(), session->backend->name, session->backend->description);
  bd_gather_all(&session->world, mine, all, sizeof mine);
  if (session->world.rank) return BD_OK;
  const bd_parquet_module *parquet;
  printf("bert_dist " BD_VERSION ", %s, %s Parquet\n", bd_mpi_version(),
         bd_parquet_find(&parquet) == BD_OK ? "with" : "without");
  for (int rank = 0; rank < session->world.size; rank++) printf("  %s\n", bd_printable(all[rank]).text);
  return BD_OK;
}

static void print_heading(const doctor *d) {
  const bd_gpu *gpu = d->session->backend->gpu;
  bd_buffer paths = {0};
  if (gpu) bd_buffer_printf(&paths, gpu->choice.paths ? ", on the paths " : ", on the plain path");
  if (gpu) bd_describe_paths(&paths, gpu->choice.paths, "", ", ");
  printf("Checks on a mesh of data %d x tensor %d, against the unsharded reference%.*s:\n", d->mesh.size[BD_DATA_AXIS],
         d->mesh.size[BD_TENSOR_AXIS], (int)paths.size, paths.size ? paths.data : "");
  bd_buffer_free(&paths);
}

static bd_status check_kernels(doctor *d) {
  bd_status status;
  BD_TRY(bd_links_open(&d->links, d->session->backend, &d->session->world, &d->mesh, false));
  for (size_t i = 0; i < bd_kernel_case_count; i++) {
    BD_TRY(check_case(d, &bd_kernel_cases[i]));
    bd_arena_reset(&d->arena);
  }
  for (size_t i = 0; i < bd_call_case_count; i++)
    for (bd_dtype dtype = BD_F32; dtype <= BD_BF16; dtype++)
      if (checks_dtype(d, dtype)) check_call(d, &bd_call_cases[i], dtype);
done:
  bd_links_close(&d->links);
  return status;
}

bd_status bd_run_doctor(bd_session *session) {
  const bd_group *world = &session->world;
  int tp = session->options.tp ? session->options.tp : BD_CASE_MOST_TP;
  if (session->options.tp && (world->size % tp || tp > BD_CASE_MOST_TP))
    return bd_fail(BD_ERR_USAGE, "doctor takes a --tp up to %d that divides the %d ranks", BD_CASE_MOST_TP,
                   world->size);
  while (world->size % tp) tp--;
  BD_CHECK(bd_session_open_backend(session));

  bd_status status = BD_OK;
  doctor d = {.session = session};
  bd_path_findings paths = {0};
  BD_TRY(print_ranks(&d));
  if (session->backend->gpu) BD_TRY(bd_doctor_paths(session, &paths));
  d.failed += paths.plain_is_faulty;
  BD_TRY(bd_resolve_numerics(session, NULL));
  d.mesh = bd_mesh_of(world->size, world->rank, tp, 1);
  session->backend->has_few_blocks = true;
  if (world->rank == 0) print_heading(&d);
  BD_TRY(check_collectives(&d));
  BD_TRY(check_kernels(&d));
  if (paths.usable) {
    BD_TRY(bd_session_use_paths(session, (bd_path_choice){.paths = paths.usable}));
    if (world->rank == 0) print_heading(&d);
    BD_TRY(check_kernels(&d));
  }
  BD_TRY(check_epilogues(&d));
  if (world->rank == 0) printf("%d checks passed and %d failed.\n", d.passed, d.failed);
  if (d.failed > d.failed_in_fp8)
    status = bd_fail(BD_ERR_DEVICE, "a check failed, so results on this installation cannot be trusted");
  else if (d.failed)
    status = bd_fail(BD_ERR_DEVICE, "only checks of fp8 failed, so --dtype fp8 cannot be trusted on this installation");
done:
  bd_arena_free(&d.arena);
  return status;
}
