add_executable(checkpoint_driver EXCLUDE_FROM_ALL driver.c)
target_link_libraries(checkpoint_driver PRIVATE bd_layers)
add_dependencies(tests checkpoint_driver)

bd_unit_test(pooling_names bd_checkpoint)
foreach(name folders families tensors pickles saved_folder hub)
  bd_python_test(${name})
endforeach()
bd_fuzz_test(weights bd_checkpoint)
