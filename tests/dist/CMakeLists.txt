bd_unit_test(limits bd_dist)

add_executable(test_large_transfers EXCLUDE_FROM_ALL test_large_transfers.c)
target_link_libraries(test_large_transfers PRIVATE PkgConfig::CMOCKA bd_dist)
add_dependencies(tests test_large_transfers)
add_test(NAME large_transfers COMMAND mpirun --allow-run-as-root --oversubscribe -np 2 $<TARGET_FILE:test_large_transfers>)
