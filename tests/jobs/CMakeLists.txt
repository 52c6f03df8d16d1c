add_library(job_faults MODULE EXCLUDE_FROM_ALL faults.c)
target_link_libraries(job_faults PRIVATE ${CMAKE_DL_LIBS})
# It is loaded before a sanitizer's runtime.
target_compile_options(job_faults PRIVATE -fno-sanitize=all)
target_link_options(job_faults PRIVATE -fno-sanitize=all)
add_dependencies(tests job_faults)

set(on_fuse outputs resume safety replacing rivals stored output_folders parquet_folders)
foreach(name ${on_fuse} surroundings stalls scale hosts slurm)
  bd_python_test(${name})
endforeach()

# The suites that write, replace and resume, once more on FUSE, without the tests that take long or need other hosts.
list(TRANSFORM on_fuse REPLACE .+ ${CMAKE_CURRENT_SOURCE_DIR}/test_\\0.py)
add_test(NAME bindfs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-bindfs ${BD_PYTHON} ${on_fuse}
  -k "not 25_kills_of_a_job_with_one and not row_i_belongs and not faiss and not changed_settings")
set_tests_properties(bindfs PROPERTIES ENVIRONMENT BD_BUILD=${PROJECT_BINARY_DIR} SKIP_RETURN_CODE 77 COST 100)
