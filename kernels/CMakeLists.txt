find_package(OpenMP REQUIRED COMPONENTS C)

add_library(bd_kernels STATIC
  layout.c paths.c cpu/backend.c
  reference/candidates.c reference/dimensions.c reference/gemm.c reference/pooling.c reference/reference.c
  reference/widened.c)
target_link_libraries(bd_kernels PUBLIC bd_dist PRIVATE OpenMP::OpenMP_C)

# bd_cpu_level(TABLE FLAG...) compiles the vector kernels for one instruction set.
function(bd_cpu_level table)
  add_library(${table} OBJECT cpu/level.c)
  target_compile_definitions(${table} PRIVATE BD_LEVEL=${table})
  target_compile_options(${table} PRIVATE -ffp-contract=fast -fno-math-errno -fno-strict-aliasing ${ARGN})
  # Instrumenting them all takes clang many minutes, so a fuzzing build checks one level: run it with BERT_DIST_ISA=avx2.
  if(BD_FUZZ AND table STREQUAL bd_cpu_avx2)
    target_compile_options(${table} PRIVATE -g1 -fno-sanitize=undefined,fuzzer-no-link)
  elseif(BD_FUZZ)
    target_compile_options(${table} PRIVATE -O0 -g0 -fno-sanitize=all)
  endif()
  target_link_libraries(${table} PRIVATE OpenMP::OpenMP_C)
  target_sources(bd_kernels PRIVATE $<TARGET_OBJECTS:${table}>)
endfunction()

bd_cpu_level(bd_cpu_portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  bd_cpu_level(bd_cpu_avx2 -mavx2 -mfma -mf16c)
  bd_cpu_level(bd_cpu_avx512 -mavx512bw -mavx512dq -mavx512vl -mfma)
  bd_cpu_level(bd_cpu_avx512_vnni -mavx512bw -mavx512dq -mavx512vl -mfma -mavx512vnni)
  bd_cpu_level(bd_cpu_avx512_bf16 -mavx512bw -mavx512dq -mavx512vl -mfma -mavx512vnni -mavx512bf16)
endif()

# oneDNN's own CMake package asks for OpenCL's headers, which nothing here needs.
find_library(BD_ONEDNN_LIBRARY dnnl)
find_path(BD_ONEDNN_INCLUDE dnnl.hpp)
if(BD_ONEDNN AND BD_ONEDNN_LIBRARY AND BD_ONEDNN_INCLUDE)
  target_sources(bd_kernels PRIVATE cpu/onednn.cpp)
  target_compile_definitions(bd_kernels PRIVATE BD_ONEDNN)
  target_include_directories(bd_kernels SYSTEM PRIVATE ${BD_ONEDNN_INCLUDE})
  target_link_libraries(bd_kernels PRIVATE ${BD_ONEDNN_LIBRARY})
else()
  message(STATUS "Building without oneDNN")
endif()

add_subdirectory(cuda)
