add_executable(tokenizer_driver EXCLUDE_FROM_ALL driver.c)
target_link_libraries(tokenizer_driver PRIVATE bd_text)
add_dependencies(tests tokenizer_driver)

bd_unit_test(tokenizer bd_text)
bd_python_test(tokenizer_reference)
bd_fuzz_test(tokenizer bd_text)
