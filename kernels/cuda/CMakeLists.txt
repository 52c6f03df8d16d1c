add_library(bd_cuda_loader STATIC loader.c)
target_link_libraries(bd_cuda_loader PUBLIC bd_base)

if(NOT BD_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  message(STATUS "No CUDA toolkit of version 12 or later with cuBLAS, so no GPU support")
  return()
endif()

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CUDAToolkit_LIBRARY_DIR}
             PATH_SUFFIXES lib)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(STATUS "No NCCL, so no GPU support: install libnccl-dev, or set NCCL_ROOT")
  return()
endif()
file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h nccl_version REGEX "define NCCL_VERSION_CODE")
string(REGEX MATCH "[0-9]+" nccl_version "${nccl_version}")
if(nccl_version LESS 21600)
  message(STATUS "The NCCL in ${NCCL_INCLUDE_DIR} is older than 2.16, so no GPU support: set NCCL_ROOT")
  return()
endif()

# The tests build these sources a second time, for an emulator. The module takes its other bd_* symbols from the
# executable, so that there is one error message and one MPI.
add_library(bd_cuda_sources INTERFACE)
target_sources(bd_cuda_sources INTERFACE
  backend.c device.c gpus.c graphs.c linear.c logits.c product.c staging.c stopwatch.c tuning.c
  plain_gemm.cu pooling.cu rearrange.cu rotary.cu rowwise.cu standardize.cu term_weights.cu top_k.cu
  attention/even_work.cu attention/general.cu attention/packed.cu attention/work_list.c attention/lane_work.c
  hopper/products.cu hopper/tensor_map.c
  ${PROJECT_SOURCE_DIR}/kernels/layout.c ${PROJECT_SOURCE_DIR}/dist/gpu_stream.c
  ${PROJECT_SOURCE_DIR}/dist/nccl.c ${PROJECT_SOURCE_DIR}/dist/nccl_environment.c)
target_include_directories(bd_cuda_sources SYSTEM INTERFACE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
# Up to 2.23, nccl.h declares bf16 only after CUDA's header for it, which is C++.
target_compile_definitions(bd_cuda_sources INTERFACE $<$<COMPILE_LANGUAGE:C>:__CUDA_BF16_TYPES_EXIST__>)
target_link_libraries(bd_cuda_sources INTERFACE Threads::Threads ${CMAKE_DL_LIBS}) # NVTX loads the profiler.
target_link_options(bd_cuda_sources INTERFACE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# enable_language would stop the whole build where nvcc refuses the host's compiler.
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)
  message(STATUS "$ENV{CUDACXX} does not work with this host compiler, so no GPU support: set CUDAHOSTCXX")
  return()
endif()
enable_language(CUDA)

add_library(bert_dist_cuda MODULE)
target_link_libraries(bert_dist_cuda PRIVATE bd_cuda_sources CUDA::cublasLt ${NCCL_LIBRARY})
# CMake leaves the toolkit's own folders out of a run path, though the loader may not know them.
cmake_path(GET CUDA_cublasLt_LIBRARY PARENT_PATH cublas_folder)
cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
set_target_properties(bert_dist_cuda PROPERTIES
  INSTALL_RPATH "${nccl_folder};${cublas_folder}"
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  CUDA_STANDARD 17
  CUDA_ARCHITECTURES OFF       # Older CMake cannot spell sm_90a.
  EXPORT_COMPILE_COMMANDS OFF) # clang-tidy cannot read nvcc's options, and takes the emulator's.
target_compile_options(bert_dist_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo -Xfatbin=-compress-all
  -gencode=arch=compute_90a,code=sm_90a $<$<BOOL:${BD_WERROR}>:-Werror=all-warnings>>)
# sm_80 code also runs on sm_86 and sm_89, and Blackwell's is assembled from the same PTX, which later cards compile.
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  set(blackwell ,sm_100,sm_120)
endif()
get_target_property(for_every_card bd_cuda_sources INTERFACE_SOURCES)
list(FILTER for_every_card INCLUDE REGEX "\\.cu$")
list(FILTER for_every_card EXCLUDE REGEX "/hopper/[^/]*$")
list(FILTER for_every_card EXCLUDE REGEX "/rowwise\\.cu$")
set_property(SOURCE ${for_every_card} APPEND PROPERTY COMPILE_OPTIONS
  -gencode=arch=compute_80,code=[sm_80,compute_80${blackwell}])
# Before sm_89, converting to e4m3 takes dozens of instructions.
set_property(SOURCE rowwise.cu APPEND PROPERTY COMPILE_OPTIONS
  -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_89,code=[sm_89,compute_89${blackwell}])
message(STATUS "GPU support: CUDA ${CUDAToolkit_VERSION} and ${NCCL_LIBRARY}")
