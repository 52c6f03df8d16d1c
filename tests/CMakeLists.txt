pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "No cmocka, so no tests: scripts/test installs it")
  return()
endif()

# bd_unit_test(NAME LIBRARY...) builds test_NAME.c with cmocka. `cmake --build build -t tests` builds them all.
add_custom_target(tests)
function(bd_unit_test name)
  add_executable(test_${name} EXCLUDE_FROM_ALL test_${name}.c)
  target_link_libraries(test_${name} PRIVATE PkgConfig::CMOCKA ${ARGN})
  add_dependencies(tests test_${name})
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

# bd_python_test(NAME) runs test_NAME.py, which finds the build through BD_BUILD.
function(bd_python_test name)
  add_test(NAME ${name} COMMAND ${BD_PYTHON} -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT BD_BUILD=${PROJECT_BINARY_DIR})
endfunction()

foreach(folder base text checkpoint cuda input parquet)
  add_subdirectory(${folder})
endforeach()
