add_executable(input_driver EXCLUDE_FROM_ALL driver.c)
target_link_libraries(input_driver PRIVATE bd_input)
add_dependencies(tests input_driver)
