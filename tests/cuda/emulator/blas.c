/* cuBLASLt, for column-major matrices, of which only A may be transposed. */
#include <cublasLt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "tests/cuda/emulator/emulator.h"

enum { A, B, C, D, MATRICES };

/* CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, which older headers lack. */
enum { VECTOR_SCALES = 3 };
#define VECTOR_SCALES_VERSION 120900

struct cublasLtContext {
  int card;
};

typedef struct {
  bd_dtype dtype;
  int64_t rows, columns, stride;
  int32_t batch;
  int64_t batch_stride;
} layout;

typedef struct {
  int32_t transpose_a;
  uint32_t epilogue;
  const void *bias;
  int32_t multiprocessors;
  const float *scales[B + 1];
  int32_t scale_modes[B + 1];
  int checked_parts;
} operation;

typedef struct {
  uint64_t workspace_bytes;
  uint32_t reductions, alignment[MATRICES];
} preferences;

/* What the heuristic was asked. Its answer is good for nothing else but, after a check, another n.
 * Algorithms cut each sum into a different number of parts, and so round differently. */
typedef struct {
  preferences promised;
  int64_t m, n, k;
  int parts;
} algorithm;
_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "an algorithm fits its opaque form");

static bool has_flaw(const char *name) {
  const char *flaw = getenv("BD_EMULATED_BLAS");
  return flaw && strcmp(flaw, name) == 0;
}

static const char *algorithm_times(void) {
  const char *digits = getenv("BD_EMULATED_TIMES");
  if (digits) return digits;
  return has_flaw("algorithm-66") ? "12" : "1";
}

enum { SPLITS_OF_66 = 3 };

static bool is_66(int parts) { return parts == 1 && has_flaw("algorithm-66"); }

/* A flawed algorithm leaves out the last of each sum's terms. */
static int64_t terms_summed(const algorithm *chosen, bd_dtype dtype) {
  const int64_t k = chosen->k;
  char name[32];
  snprintf(name, sizeof name, "wrong-%d", chosen->parts);
  if (has_flaw(name) || (dtype == BD_E4M3 && has_flaw("wrong-fp8"))) return k - k / 4;
  return is_66(chosen->parts) ? k - k % SPLITS_OF_66 : k;
}

static bool refuses(const operation *op, const layout *d) {
  if (has_flaw("refuses-vectors")) return d->rows == 1 || d->columns == 1;
  if (has_flaw("refuses-extras")) return op->bias || op->scales[A] || op->multiprocessors;
  return has_flaw("refuses-all");
}

static bool serves(int parts, int64_t n) {
  return parts <= (int)strlen(algorithm_times()) && (parts < 3 || n % 2 == 0);
}

static cublasStatus_t destroy(void *descriptor) {
  RULE(descriptor, "only what was created is destroyed");
  free(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t field_bytes, const void *value, size_t bytes) {
  RULE(bytes == field_bytes, "an attribute has its documented size");
  memcpy(field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}
#define SET(field) set(&(field), sizeof(field), buf, sizeInBytes)

const char *cublasLtGetStatusString(cublasStatus_t status) { return status ? "an emulated error" : "success"; }

size_t cublasLtGetVersion(void) {
  if (has_flaw("version-12.1.0")) return 120100;
  return emulated_fault("old-cublas") ? 120800 : CUBLAS_VERSION;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
  *lightHandle = duplicate(&(struct cublasLtContext){current_card()}, sizeof **lightHandle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  const bd_dtype dtype = type == CUDA_R_16F       ? BD_F16
                         : type == CUDA_R_16BF    ? BD_BF16
                         : type == CUDA_R_8F_E4M3 ? BD_E4M3
                                                  : BD_F32;
  RULE(dtype != BD_F32 || type == CUDA_R_32F, "a matrix has a floating-point type");
  RULE(rows > 0 && cols > 0 && ld >= (int64_t)rows, "a leading dimension holds a column");
  *matLayout = duplicate(&(layout){dtype, rows, cols, ld, 1, 0}, sizeof(layout));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  RULE(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F, "products are summed in true fp32");
  *matmulDesc = duplicate(&(operation){CUBLAS_OP_N, .epilogue = CUBLASLT_EPILOGUE_DEFAULT}, sizeof(operation));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
  *pref = duplicate(&(preferences){0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}}, sizeof(preferences));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) { return destroy(lightHandle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) { return destroy(matLayout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) { return destroy(matmulDesc); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) { return destroy(pref); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
  layout *matrix = (layout *)matLayout;
  switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return SET(matrix->batch);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return SET(matrix->batch_stride);
    default: broken_rule("the emulator knows the layout's attribute");
  }
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes) {
  operation *op = (operation *)matmulDesc;
  switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return SET(op->transpose_a);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(op->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(op->bias);
    case CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET: return SET(op->multiprocessors);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return SET(op->scales[A]);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return SET(op->scales[B]);
#if CUBLAS_VERSION >= VECTOR_SCALES_VERSION
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE: return SET(op->scale_modes[A]);
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE: return SET(op->scale_modes[B]);
#endif
    default: broken_rule("the emulator knows the attribute");
  }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes) {
  preferences *wanted = (preferences *)pref;
  switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(wanted->workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(wanted->reductions);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(wanted->alignment[A]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(wanted->alignment[B]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(wanted->alignment[C]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(wanted->alignment[D]);
    default: broken_rule("the emulator knows the preference");
  }
}

static bool has_whole_pieces(const layout *matrix) {
  return (matrix->rows | matrix->stride) * bd_dtype_size(matrix->dtype) % 16 == 0;
}

/* From the manual's "Narrow Precision Data Types Usage", "Tensor Core Usage" and cublasLtMatmul. */
static void check_fp8(const operation *op, const layout *a, const layout *b, const layout *d) {
  RULE(current_capability() >= 89, "fp8 needs sm_89 or later");
  RULE(op->transpose_a == CUBLAS_OP_T, "an fp8 product has A transposed, and B not");
  RULE(has_whole_pieces(a) && has_whole_pieces(b) && has_whole_pieces(d), "fp8 needs columns of whole 16-byte pieces");
  RULE(d->dtype != BD_E4M3, "C is never fp8");
  RULE(!op->bias || d->dtype != BD_F32, "an fp8 product's bias has 16 bits");
  if (!op->scales[A] && !op->scales[B] && !op->scale_modes[A] && !op->scale_modes[B]) return;
  RULE(op->scales[A] && op->scales[B] && op->scale_modes[A] == VECTOR_SCALES && op->scale_modes[B] == VECTOR_SCALES,
       "both operands have a vector of scales, or neither has");
  RULE(current_capability() == 90 && cublasLtGetVersion() >= VECTOR_SCALES_VERSION,
       "vectors of scales need sm_90 exactly, and cuBLAS 12.9");
}

static void check_problem(cublasLtHandle_t handle, const operation *op, const layout *a, const layout *b,
                          const layout *c, const layout *d) {
  RULE(handle->card == current_card(), "a handle is used on the GPU that it was made on");
  const bool transposed = op->transpose_a == CUBLAS_OP_T;
  RULE((transposed || op->transpose_a == CUBLAS_OP_N) && c == d, "the emulator knows the form of the product");
  RULE(a->batch == d->batch && b->batch == d->batch, "the operands have as many matrices as the result");
  RULE(op->epilogue == (op->bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT),
       "a bias comes with its epilogue");
  RULE((transposed ? a->rows : a->columns) == b->rows && d->rows == (transposed ? a->columns : a->rows) &&
           d->columns == b->columns,
       "the shapes of a product agree");
  RULE(a->dtype == b->dtype, "the operands have one type");
  if (a->dtype == BD_E4M3) return check_fp8(op, a, b, d);
  RULE(d->dtype == a->dtype || d->dtype == BD_F32, "the types are in cublasLtMatmul's table");
  RULE(!op->scales[A] && !op->scales[B], "only fp8 takes scales");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
  const layout *a = (layout *)Adesc, *d = (layout *)Ddesc;
  check_problem(lightHandle, (operation *)operationDesc, a, (layout *)Bdesc, (layout *)Cdesc, d);
  algorithm chosen = {*(preferences *)preference, d->rows, d->columns, ((layout *)Bdesc)->rows, 1};
  RULE(requestedAlgoCount > 0, "an algorithm is asked for");
  RULE(!(chosen.promised.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE), "split sums are added in fp32");
  emulated_note("heuristic");
  if (refuses((operation *)operationDesc, d)) return CUBLAS_STATUS_NOT_SUPPORTED;
  for (; chosen.parts <= requestedAlgoCount && serves(chosen.parts, chosen.n); chosen.parts++) {
    cublasLtMatmulHeuristicResult_t *result = &heuristicResultsArray[chosen.parts - 1];
    *result = (cublasLtMatmulHeuristicResult_t){.workspaceSize = chosen.promised.workspace_bytes};
    memcpy(&result->algo, &chosen, sizeof chosen);
    *returnAlgoCount = chosen.parts;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, void *buf,
                                                    size_t sizeInBytes, size_t *sizeWritten) {
  algorithm chosen;
  memcpy(&chosen, algo, sizeof chosen);
  RULE(attr == CUBLASLT_ALGO_CONFIG_ID || attr == CUBLASLT_ALGO_CONFIG_SPLITK_NUM, "the emulator knows the setting");
  int32_t value = chosen.parts;
  if (is_66(chosen.parts)) value = attr == CUBLASLT_ALGO_CONFIG_ID ? 66 : SPLITS_OF_66;
  *sizeWritten = sizeof value;
  return set(buf, sizeInBytes, &value, sizeof value);
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t *algo, cublasLtMatmulHeuristicResult_t *result) {
  operation *op = (operation *)operationDesc;
  const layout *d = (layout *)Ddesc;
  check_problem(lightHandle, op, (layout *)Adesc, (layout *)Bdesc, (layout *)Cdesc, d);
  algorithm chosen;
  memcpy(&chosen, algo, sizeof chosen);
  if (!serves(chosen.parts, d->columns)) return CUBLAS_STATUS_NOT_SUPPORTED;
  op->checked_parts = chosen.parts;
  result->workspaceSize = chosen.promised.workspace_bytes;
  return CUBLAS_STATUS_SUCCESS;
}

static size_t offset_of(const layout *matrix, int64_t index, int64_t column) {
  return (index * matrix->batch_stride + column * matrix->stride) * bd_dtype_size(matrix->dtype);
}

static void check_matrix(const void *data, const layout *matrix, uint32_t alignment) {
  RULE(on_gpu(data,
              offset_of(matrix, matrix->batch - 1, matrix->columns - 1) + matrix->rows * bd_dtype_size(matrix->dtype)),
       "a matrix lies within an allocation");
  RULE(alignment >= bd_dtype_size(matrix->dtype) && ((uintptr_t)data | offset_of(matrix, 1, 0)) % alignment == 0,
       "a matrix is aligned as the heuristic was told");
}

/* A dense fp32 copy of one matrix of a batch, which the caller frees. NULL data gives zeros. */
static float *widen(const void *data, const layout *matrix, int64_t index) {
  float *values = calloc(matrix->rows * matrix->columns, sizeof *values);
  RULE(values, "the host has memory for a matrix");
  for (int64_t column = 0; data && column < matrix->columns; column++)
    bd_convert(values + column * matrix->rows, BD_F32, (const char *)data + offset_of(matrix, index, column),
               matrix->dtype, matrix->rows);
  return values;
}

static float dot(const float *a, int64_t a_step, const float *b, int64_t count, int parts) {
  const int64_t rest = parts == 1 ? 0 : count - count / parts;
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = rest; i < count; i++) sum += a[i * a_step] * b[i];
  return rest ? sum + dot(a, a_step, b, rest, parts - 1) : sum;
}

typedef struct {
  operation op;
  layout a, b, d, bias;
  const void *a_data, *b_data;
  char *d_data;
  int parts;
  int64_t terms;
} product;

static bool run_product(const void *arguments) {
  const product *p = arguments;
  const int64_t m = p->d.rows, k = p->b.rows;
  for (int64_t index = 0; index < p->d.batch; index++) {
    float *left = widen(p->a_data, &p->a, index), *right = widen(p->b_data, &p->b, index);
    for (int64_t column = 0; column < p->d.columns; column++) {
      float *sums = widen(p->op.bias, &p->bias, 0);
      const float *factors = right + column * k;
      for (int64_t row = 0; row < m; row++) {
        const float sum = p->op.transpose_a == CUBLAS_OP_T ? dot(left + row * k, 1, factors, p->terms, p->parts)
                                                           : dot(left + row, m, factors, p->terms, p->parts);
        sums[row] += p->op.scales[A] ? sum * p->op.scales[A][row] * p->op.scales[B][column] : sum;
      }
      bd_convert(p->d_data + offset_of(&p->d, index, column), p->d.dtype, sums, BD_F32, m);
      free(sums);
    }
    free(left);
    free(right);
  }
  return true;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the header's are A to D */
cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *a_data, cublasLtMatrixLayout_t Adesc, const void *b_data,
                              cublasLtMatrixLayout_t Bdesc, const void *beta, const void *c_data,
                              cublasLtMatrixLayout_t Cdesc, void *d_data, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t *algo, void *workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  const operation *op = (operation *)computeDesc;
  const layout *a = (layout *)Adesc, *b = (layout *)Bdesc, *d = (layout *)Ddesc;
  const layout bias = {d->dtype, d->rows, 1, d->rows, 1, 0}; /* It has the output's type. */
  algorithm chosen;
  memcpy(&chosen, algo, sizeof chosen);
  check_problem(lightHandle, op, a, b, (layout *)Cdesc, d);
  RULE(chosen.m == d->rows && (chosen.n == d->columns || chosen.parts == op->checked_parts) && chosen.k == b->rows,
       "an algorithm is used for its own shapes");
  RULE(*(const float *)alpha == 1 && *(const float *)beta == 0, "the emulator knows the scales");
  RULE(workspaceSizeInBytes >= chosen.promised.workspace_bytes && on_gpu(workspace, workspaceSizeInBytes) &&
           (uintptr_t)workspace % 256 == 0,
       "the workspace is as large as promised, and aligned to 256 bytes");
  check_matrix(a_data, a, chosen.promised.alignment[A]);
  check_matrix(b_data, b, chosen.promised.alignment[B]);
  check_matrix(c_data, d, chosen.promised.alignment[C]);
  check_matrix(d_data, d, chosen.promised.alignment[D]);
  if (op->bias) check_matrix(op->bias, &bias, 16);
  if (op->scales[A]) check_matrix(op->scales[A], &(layout){BD_F32, d->rows, 1, d->rows, 1, 0}, 16);
  if (op->scales[B]) check_matrix(op->scales[B], &(layout){BD_F32, d->columns, 1, d->columns, 1, 0}, 16);
  if (a->dtype == BD_E4M3) {
    RULE(((uintptr_t)a_data | (uintptr_t)b_data | (uintptr_t)d_data) % 16 == 0, "fp8 needs 16-byte alignment");
    emulated_note(op->scales[A] ? "fp8 product with scales" : "fp8 product");
  }
  if (has_flaw("refuses-to-run")) return CUBLAS_STATUS_NOT_SUPPORTED;
  const bool leaves_room = op->multiprocessors > 0 && op->multiprocessors < CARD_MULTIPROCESSORS;
  RULE(!side_stream_is_busy() || leaves_room || has_flaw("refuses-extras"),
       "a product leaves room for the collective beside it");
  if (side_stream_is_busy()) emulated_note("product beside a collective");
  emulated_note("product by algorithm %d", chosen.parts);
  queue_work(stream, run_product,
             &(product){*op, *a, *b, *d, bias, a_data, b_data, d_data, chosen.parts, terms_summed(&chosen, a->dtype)},
             sizeof(product));
  spend_time(stream, (float)(algorithm_times()[chosen.parts - 1] - '0'));
  return CUBLAS_STATUS_SUCCESS;
}
