add_library(job_faults MODULE EXCLUDE_FROM_ALL faults.c)
target_link_libraries(job_faults PRIVATE ${CMAKE_DL_LIBS})
# It is loaded before a sanitizer's runtime.
target_compile_options(job_faults PRIVATE -fno-sanitize=all)
target_link_options(job_faults PRIVATE -fno-sanitize=all)
add_dependencies(tests job_faults)

foreach(name outputs resume safety replacing rivals surroundings stalls stored output_folders parquet_folders scale hosts slurm)
  bd_python_test(${name})
endforeach()
