# It sits beside the Parquet module, as the command does.
add_executable(input_driver EXCLUDE_FROM_ALL driver.c)
target_link_libraries(input_driver PRIVATE bd_input)
set_target_properties(input_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(tests input_driver)
if(TARGET bert_dist_parquet)
  add_dependencies(tests bert_dist_parquet)
endif()

foreach(name input_saved_files input_rows input_reader input_command input_stored)
  bd_python_test(${name})
endforeach()

bd_fuzz_test(rows bd_input bd_text RUNS 3000)
