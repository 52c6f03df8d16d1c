if(TARGET bd_cuda_sources)
  add_library(bert_dist_cuda_emulated MODULE EXCLUDE_FROM_ALL
    emulator/blas.c emulator/faults.c emulator/graphs.c emulator/memory.c emulator/nccl.c emulator/pinned.c emulator/runtime.c
    emulator/streams.c emulator/threads.cpp emulator/tma.cpp emulator/wgmma.cpp)
  target_link_libraries(bert_dist_cuda_emulated PRIVATE bd_cuda_sources)
  target_include_directories(bert_dist_cuda_emulated BEFORE PRIVATE emulator)
  set_target_properties(bert_dist_cuda_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    CXX_EXTENSIONS OFF) # so that -std is spelled out for clang-tidy

  get_target_property(kernels bd_cuda_sources INTERFACE_SOURCES)
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  # A misaligned access traps, as on a card. AddressSanitizer cannot follow fibers.
  target_compile_options(bert_dist_cuda_emulated PRIVATE -O2 -fopenmp-simd -fno-strict-aliasing
    "$<$<COMPILE_LANGUAGE:CXX>:-Wno-unknown-pragmas;-fvisibility=hidden;-fno-sanitize=all;-fsanitize=alignment;-fsanitize-undefined-trap-on-error>")

  add_executable(test_rerun EXCLUDE_FROM_ALL test_rerun.c) # test_cuda.py starts it.
  target_link_libraries(test_rerun PRIVATE PkgConfig::CMOCKA bert_dist_library)
  add_executable(embed_texts EXCLUDE_FROM_ALL embed_texts.c)
  target_link_libraries(embed_texts PRIVATE bert_dist_library)
  add_dependencies(tests bert_dist_cuda_emulated embed_texts test_rerun)
endif()

bd_unit_test(replay bd_placement)
target_sources(test_replay PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda/attention/work_list.c)
bd_python_test(cuda)
bd_python_test(fallback)
bd_python_test(fp8)
bd_python_test(hopper)
bd_python_test(paths)
