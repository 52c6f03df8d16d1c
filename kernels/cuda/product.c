/* Matrix products on cuBLASLt. Its matrices are column-major, so it computes the transpose: weight times x.
 * What it refuses is posed again with fewer demands, and then goes to a plain kernel of ours. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/plain_gemm.h"
#include "kernels/cuda/tuning.h"

static const size_t WORKSPACE_BYTES = 32 << 20; /* what cuBLAS recommends for Hopper, which wants the most */

static const cudaDataType blas_types[] = {
    [BD_F32] = CUDA_R_32F, [BD_F16] = CUDA_R_16F, [BD_BF16] = CUDA_R_16BF, [BD_E4M3] = CUDA_R_8F_E4M3};

enum { ADA = 89, VECTOR_SCALES_CARD = 90 };
enum { FIRST_VERSION_WITH_FP8_ON_ADA = 120103 }; /* that of CUDA 12.1 Update 1 */
#define FIRST_VERSION_WITH_VECTOR_SCALES 120900

/* All that the choice of an algorithm depends on. It has no padding, and is compared as bytes. */
typedef struct {
  int64_t rows, columns, inner, out_stride;
  int32_t dtype, out_dtype, batch, inner_first, has_bias, has_scales;
  int32_t multiprocessors; /* 0 for all */
  uint32_t weight_alignment, x_alignment, out_alignment;
  uint64_t workspace_bytes;
} problem;

typedef struct {
  problem problem;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t weight, x, out;
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t choices[BD_CUDA_CANDIDATES]; /* The first is used. */
  int choice_count;                                            /* above 1 until it is tuned; 0 after a refusal */
} plan;

/* A batch's layers all pose the same few problems. The oldest plan makes way. */
struct bd_cuda_plans {
  plan of[64];
  size_t made;
  bool told_of_refusal;
};

#define BLAS_CHECK(call)                                  \
  do {                                                    \
    const cublasStatus_t checked = (call);                \
    if (checked != CUBLAS_STATUS_SUCCESS) return checked; \
  } while (0)

bd_status bd_cuda_start_products(bd_cuda *cuda) {
  const int64_t version = bd_min(CUBLAS_VERSION, (int64_t)cublasLtGetVersion());
  cuda->backend.has_fp8 =
      cuda->capability > ADA || (cuda->capability == ADA && cublasLtGetVersion() >= FIRST_VERSION_WITH_FP8_ON_ADA);
  cuda->blas_scales = cuda->capability == VECTOR_SCALES_CARD && version >= FIRST_VERSION_WITH_VECTOR_SCALES;
  cublasLtHandle_t handle;
  const cublasStatus_t result = cublasLtCreate(&handle);
  if (result != CUBLAS_STATUS_SUCCESS)
    return bd_fail(BD_ERR_DEVICE, "cuBLASLt could not start: %s", cublasLtGetStatusString(result));
  cuda->blas = handle;
  if (!(cuda->plans = calloc(1, sizeof *cuda->plans))) return bd_fail(BD_ERR_MEMORY, "out of memory for cuBLASLt");
  return cuda->device.allocate(&cuda->device, WORKSPACE_BYTES, &cuda->blas_workspace);
}

static void forget(plan *d) {
  if (d->preference) cublasLtMatmulPreferenceDestroy(d->preference);
  if (d->operation) cublasLtMatmulDescDestroy(d->operation);
  if (d->out) cublasLtMatrixLayoutDestroy(d->out);
  if (d->x) cublasLtMatrixLayoutDestroy(d->x);
  if (d->weight) cublasLtMatrixLayoutDestroy(d->weight);
  *d = (plan){0};
}

void bd_cuda_stop_products(bd_cuda *cuda) {
  for (size_t i = 0; cuda->plans && i < BD_COUNT(cuda->plans->of); i++) forget(&cuda->plans->of[i]);
  free(cuda->plans);
  cuda->device.release(&cuda->device, cuda->blas_workspace, WORKSPACE_BYTES);
  if (cuda->blas) cublasLtDestroy(cuda->blas);
}

static cublasStatus_t describe_matrix(cublasLtMatrixLayout_t *layout, bd_dtype dtype, int64_t rows, int64_t columns,
                                      int64_t stride, int32_t batch) {
  BLAS_CHECK(cublasLtMatrixLayoutCreate(layout, blas_types[dtype], rows, columns, stride));
  if (batch <= 1) return CUBLAS_STATUS_SUCCESS;
  const int64_t step = columns * stride;
  BLAS_CHECK(cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
  return cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step, sizeof step);
}

static cublasStatus_t point_to(const plan *d, cublasLtMatmulDescAttributes_t attribute, const void *vector) {
  return vector ? cublasLtMatmulDescSetAttribute(d->operation, attribute, &vector, sizeof vector)
                : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t point_to_vectors(const plan *d, const bd_cuda_product *product) {
  BLAS_CHECK(point_to(d, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product->scales.columns));
  BLAS_CHECK(point_to(d, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product->scales.rows));
  return point_to(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product->bias);
}

static cublasStatus_t describe_operation(const problem *p, plan *d) {
  const int64_t stride = p->inner_first ? p->columns : p->inner;
  BLAS_CHECK(describe_matrix(&d->weight, p->dtype, stride, p->inner_first ? p->inner : p->columns, stride, p->batch));
  BLAS_CHECK(describe_matrix(&d->x, p->dtype, p->inner, p->rows, p->inner, p->batch));
  BLAS_CHECK(describe_matrix(&d->out, p->out_dtype, p->columns, p->rows, p->out_stride, p->batch));

  BLAS_CHECK(cublasLtMatmulDescCreate(&d->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F)); /* never TF32 */
  const int32_t transposed = p->inner_first ? CUBLAS_OP_N : CUBLAS_OP_T;
  BLAS_CHECK(cublasLtMatmulDescSetAttribute(d->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
  if (p->multiprocessors)
    BLAS_CHECK(cublasLtMatmulDescSetAttribute(d->operation, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, &p->multiprocessors,
                                              sizeof p->multiprocessors));
#if CUBLAS_VERSION >= FIRST_VERSION_WITH_VECTOR_SCALES
  const int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  if (p->has_scales) {
    BLAS_CHECK(cublasLtMatmulDescSetAttribute(d->operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &mode, sizeof mode));
    BLAS_CHECK(cublasLtMatmulDescSetAttribute(d->operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &mode, sizeof mode));
  }
#endif
  if (!p->has_bias) return CUBLAS_STATUS_SUCCESS;
  const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  return cublasLtMatmulDescSetAttribute(d->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
}

/* The largest power of two, up to 256, that divides the address of every row. */
static uint32_t row_alignment(const void *data, int64_t stride, bd_dtype dtype) {
  const uintptr_t bits = (uintptr_t)data | stride * bd_dtype_size(dtype) | 256;
  return bits & -bits;
}

static problem problem_of(const bd_cuda_product *p, int multiprocessors, size_t workspace_bytes) {
  return (problem){.rows = p->rows,
                   .columns = p->columns,
                   .inner = p->inner,
                   .out_stride = p->out_stride,
                   .dtype = p->dtype,
                   .out_dtype = p->out_dtype,
                   .batch = p->batch,
                   .inner_first = p->inner_first,
                   .has_bias = p->bias != NULL,
                   .has_scales = p->scales.rows != NULL,
                   .multiprocessors = multiprocessors,
                   .weight_alignment = row_alignment(p->weight, p->inner_first ? p->columns : p->inner, p->dtype),
                   .x_alignment = row_alignment(p->x, p->inner, p->dtype),
                   .out_alignment = row_alignment(p->out, p->out_stride, p->out_dtype),
                   .workspace_bytes = workspace_bytes};
}

static cublasStatus_t describe_preference(const problem *p, plan *d) {
  const struct {
    cublasLtMatmulPreferenceAttributes_t attribute;
    uint32_t value;
  } settings[] = {
      /* The other ways to add up a split sum round its parts to the output's type. */
      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, p->weight_alignment},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, p->x_alignment},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, p->out_alignment},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, p->out_alignment},
  };
  BLAS_CHECK(cublasLtMatmulPreferenceCreate(&d->preference));
  for (size_t i = 0; i < BD_COUNT(settings); i++)
    BLAS_CHECK(cublasLtMatmulPreferenceSetAttribute(d->preference, settings[i].attribute, &settings[i].value,
                                                    sizeof settings[i].value));
  return cublasLtMatmulPreferenceSetAttribute(d->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                              &p->workspace_bytes, sizeof p->workspace_bytes);
}

static int32_t setting_of(const cublasLtMatmulAlgo_t *algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  int32_t value = 0;
  size_t written;
  cublasLtMatmulAlgoConfigGetAttribute(algorithm, attribute, &value, sizeof value, &written);
  return value;
}

/* NVIDIA's issue 6580689, since cuBLAS 12.6.3: this algorithm's sums are wrong if its splits do not divide K. */
static bool sums_wrongly(const cublasLtMatmulAlgo_t *algorithm, int64_t inner) {
  if (setting_of(algorithm, CUBLASLT_ALGO_CONFIG_ID) != 66) return false;
  const int32_t splits = setting_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  return splits > 1 && inner % splits != 0;
}

static void list_choices(const bd_cuda *cuda, plan *d, int most) {
  int offered = 0;
  if (cublasLtMatmulAlgoGetHeuristic(cuda->blas, d->operation, d->weight, d->x, d->out, d->out, d->preference, most,
                                     d->choices, &offered) != CUBLAS_STATUS_SUCCESS)
    return;
  for (int i = 0; i < offered; i++)
    if (d->choices[i].state == CUBLAS_STATUS_SUCCESS && !sums_wrongly(&d->choices[i].algo, d->problem.inner))
      d->choices[d->choice_count++] = d->choices[i];
}

/* The heuristic's order depends on the problem alone, so results repeat. It looks at the bias's address too, which is
 * as aligned as any. */
static cublasStatus_t make_plan(const bd_cuda *cuda, const problem *p, const bd_cuda_product *product, plan *d) {
  d->problem = *p;
  BLAS_CHECK(describe_operation(p, d));
  BLAS_CHECK(point_to_vectors(d, product));
  BLAS_CHECK(describe_preference(p, d));
  const bool tunes = bd_cuda_uses(cuda, BD_PATH_TUNED_ALGORITHMS);
  if (!tunes) list_choices(cuda, d, 1); /* One is quicker to find. */
  if (d->choice_count == 0) list_choices(cuda, d, BD_CUDA_CANDIDATES);
  if (!tunes) d->choice_count = bd_min(d->choice_count, 1);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t find_plan(const bd_cuda *cuda, const problem *p, const bd_cuda_product *product, plan **out) {
  struct bd_cuda_plans *plans = cuda->plans;
  for (*out = plans->of; *out < plans->of + BD_COUNT(plans->of); ++*out)
    if (memcmp(&(*out)->problem, p, sizeof *p) == 0)
      return (*out)->choice_count ? point_to_vectors(*out, product) : CUBLAS_STATUS_NOT_SUPPORTED;
  *out = &plans->of[plans->made++ % BD_COUNT(plans->of)];
  forget(*out);
  return make_plan(cuda, p, product, *out);
}

typedef struct {
  const bd_cuda *cuda;
  const bd_cuda_product *product;
  plan *plan;
} planned_product;

static cublasStatus_t queue(const void *context, const cublasLtMatmulAlgo_t *algorithm) {
  const planned_product *planned = context;
  const bd_cuda *cuda = planned->cuda;
  const bd_cuda_product *p = planned->product;
  const plan *d = planned->plan;
  const float one = 1, zero = 0;
  return cublasLtMatmul(cuda->blas, d->operation, &one, p->weight, d->weight, p->x, d->x, &zero, p->out, d->out, p->out,
                        d->out, algorithm, cuda->blas_workspace, d->problem.workspace_bytes, cuda->stream.handle);
}

/* Few batches have the same number of rows, so one choice serves all up to a power of two, wherever it is valid. */
static bd_status tune(bd_cuda *cuda, const planned_product *planned) {
  plan *d = planned->plan;
  problem bucket = d->problem;
  for (bucket.rows = 1; bucket.rows < d->problem.rows;) bucket.rows *= 2;
  const bd_cuda_race race = {{(const char *)&bucket, sizeof bucket}, d->choices, d->choice_count, queue, planned};
  cublasLtMatmulAlgo_t fastest;
  BD_CHECK(bd_cuda_fastest_algorithm(cuda, &race, &fastest));
  cublasLtMatmulHeuristicResult_t needs;
  const cublasStatus_t fit =
      cublasLtMatmulAlgoCheck(cuda->blas, d->operation, d->weight, d->x, d->out, d->out, &fastest, &needs);
  if (fit == CUBLAS_STATUS_SUCCESS && needs.workspaceSize <= d->problem.workspace_bytes &&
      !sums_wrongly(&fastest, d->problem.inner))
    d->choices[0].algo = fastest;
  d->choice_count = 1;
  return BD_OK;
}

/* Any failure counts as a refusal. If the card itself has failed, the plain kernel's launch says so. */
static bd_status offer(bd_cuda *cuda, const bd_cuda_product *product, const problem *posed, bool *taken) {
  planned_product planned = {cuda, .product = product};
  *taken = false;
  if (find_plan(cuda, posed, product, &planned.plan) != CUBLAS_STATUS_SUCCESS) return BD_OK;
  plan *d = planned.plan;
  if (d->choice_count > 1) BD_CHECK(tune(cuda, &planned));
  *taken = d->choice_count > 0 && queue(&planned, &d->choices[0].algo) == CUBLAS_STATUS_SUCCESS;
  if (!*taken) d->choice_count = 0;
  return BD_OK;
}

static bd_cuda_product rows_of(const bd_cuda_product *product, int64_t first, int64_t most) {
  bd_cuda_product part = *product;
  part.rows = bd_min(product->rows - first, most);
  part.x = (const char *)part.x + first * part.inner * bd_dtype_size(part.dtype);
  part.out = (char *)part.out + first * part.out_stride * bd_dtype_size(part.out_dtype);
  if (part.scales.rows) part.scales.rows += first;
  return part;
}

/* Asks the library only for bare sums in fp32, on the whole card. They go to the workspace's second half. */
static bd_status offer_bare(bd_cuda *cuda, const bd_cuda_product *product, bool *taken) {
  const size_t half = WORKSPACE_BYTES / 2;
  float *sums = (float *)((char *)cuda->blas_workspace + half);
  const int64_t most_rows = half / sizeof *sums / product->columns / 16 * 16;
  *taken = product->batch <= 1 && most_rows > 0;
  for (int64_t first = 0; *taken && first < product->rows; first += most_rows) {
    const bd_cuda_product part = rows_of(product, first, most_rows);
    bd_cuda_product bare = part;
    bare.scales = (bd_cuda_scales){0};
    bare.bias = NULL;
    bare.out = sums;
    bare.out_dtype = BD_F32;
    bare.out_stride = bare.columns;
    const problem posed = problem_of(&bare, 0, half);
    BD_CHECK(offer(cuda, &bare, &posed, taken));
    if (*taken) BD_CHECK(bd_cuda_plain_gemm(cuda, &part, sums));
  }
  return BD_OK;
}

/* A product with a vector, such as a reranker's head, costs too little to mention. */
static void tell_of_refusal(bd_cuda *cuda, const bd_cuda_product *p) {
  if (cuda->plans->told_of_refusal || p->rows == 1 || p->columns == 1) return;
  cuda->plans->told_of_refusal = true;
  bd_notice("cuBLASLt %zu will not multiply [%" PRId64 ", %" PRId64 "] by [%" PRId64 ", %" PRId64
            "] in %s, so a much slower kernel does; another version of cuBLAS may take it",
            cublasLtGetVersion(), p->rows, p->inner, p->inner, p->columns, bd_dtype_name(p->dtype));
}

bd_status bd_cuda_multiply(bd_cuda *cuda, const bd_call *call, const bd_cuda_product *product) {
  if (cuda->backend.takes_stand_ins) return bd_cuda_plain_gemm(cuda, product, NULL);
  const problem posed = problem_of(product, call->overlaps ? cuda->beside_nccl : 0, WORKSPACE_BYTES);
  bool taken;
  BD_CHECK(offer(cuda, product, &posed, &taken));
  if (!taken) BD_CHECK(offer_bare(cuda, product, &taken));
  if (taken) return BD_OK;
  tell_of_refusal(cuda, product);
  return bd_cuda_plain_gemm(cuda, product, NULL);
}
