if(NOT TARGET bert_dist_parquet)
  return()
endif()

# It sits beside the module, as the command does.
add_executable(parquet_driver EXCLUDE_FROM_ALL driver.c)
target_link_libraries(parquet_driver PRIVATE bd_parquet_loader)
set_target_properties(parquet_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(parquet_driver bert_dist_parquet)
add_dependencies(tests parquet_driver)

foreach(name parquet_read parquet_write)
  bd_python_test(${name})
endforeach()
