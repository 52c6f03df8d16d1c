/* Only the driver can encode a tensor map. The runtime finds that function, so the module loads without a driver. */
#include <cudaTypedefs.h>
#include <inttypes.h>

#include "kernels/cuda/hopper/products.h"

bd_status bd_hopper_find_encoder(bd_cuda *cuda) {
  const char *name = "cuTensorMapEncodeTiled";
  void **encoder = &cuda->hopper.encoder;
#if CUDART_VERSION >= 12050
  const cudaError_t error = cudaGetDriverEntryPointByVersion(name, encoder, 12000, cudaEnableDefault, NULL);
#else
  const cudaError_t error = cudaGetDriverEntryPoint(name, encoder, cudaEnableDefault, NULL);
#endif
  if (error == cudaSuccess && *encoder) return BD_OK;
  return bd_fail(BD_ERR_DEVICE, "the NVIDIA driver lacks %s, which the path hopper-gemm needs", name);
}

bd_status bd_hopper_map(const bd_cuda *cuda, const bd_tensor *matrix, int box_rows, int box_bytes, CUtensorMap *map) {
  const PFN_cuTensorMapEncodeTiled_v12000 encode = (PFN_cuTensorMapEncodeTiled_v12000)cuda->hopper.encoder;
  const cuuint64_t row_bytes = bd_row_width(matrix) * bd_dtype_size(matrix->dtype);
  const cuuint64_t size[] = {row_bytes, bd_row_count(matrix)};
  const cuuint32_t box[] = {box_bytes, box_rows}, dense[] = {1, 1};
  const CUtensorMapSwizzle swizzle = box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
  const CUresult result = encode(map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, matrix->data, size, &row_bytes, box, dense,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return BD_OK;
  return bd_fail(BD_ERR_DEVICE, "CUDA could not describe a matrix of [%" PRId64 ", %" PRId64 "]: driver error %d",
                 bd_row_count(matrix), bd_row_width(matrix), result);
}
