# A sanitised library does not load into Python.
if(NOT BD_SANITIZE)
  bd_python_test(operations)
  set_tests_properties(operations PROPERTIES RUN_SERIAL ON) # Its many small collectives crawl beside other work.
endif()
add_dependencies(tests bert_dist_library)

find_package(OpenMP REQUIRED COMPONENTS C)
bd_unit_test(builders bert_dist_library)

add_executable(test_runtime EXCLUDE_FROM_ALL test_runtime.c)
target_link_libraries(test_runtime PRIVATE PkgConfig::CMOCKA bert_dist_library OpenMP::OpenMP_C m)
add_dependencies(tests test_runtime)
add_test(NAME runtime COMMAND mpirun --allow-run-as-root --oversubscribe -np 4 $<TARGET_FILE:test_runtime>)
bd_sanitized_tests(builders runtime)
if(NOT BD_SANITIZE AND TARGET bd_cuda_sources) # A context that names no device then gets an emulated GPU.
  set_property(TEST runtime PROPERTY ENVIRONMENT BERT_DIST_CUDA_MODULE=$<TARGET_FILE:bert_dist_cuda_emulated>
               BERT_DIST_PATHS=all BD_EMULATED_GPUS=90 CUDA_VISIBLE_DEVICES=0)
endif()
