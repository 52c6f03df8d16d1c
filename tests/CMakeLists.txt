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
  if(name MATCHES "^(accuracy|auto|cuda|real|seeded|tokenizer_reference)$") # The longest go first, so none is left to run alone.
    set_tests_properties(${name} PROPERTIES COST 100)
  endif()
endfunction()

# bd_sanitized_tests(NAME...) adds C tests that start MPI to the target `sanitized`, which `ctest -L sanitized` runs.
add_custom_target(sanitized)
function(bd_sanitized_tests)
  find_package(MPI REQUIRED COMPONENTS C)
  set_tests_properties(${ARGN} PROPERTIES LABELS sanitized ENVIRONMENT_MODIFICATION OMP_WAIT_POLICY=set:passive)
  foreach(name ${ARGN})
    add_dependencies(sanitized test_${name})
    if(BD_SANITIZE)
      target_sources(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/mpi_leaks.c)
      target_link_libraries(test_${name} PRIVATE MPI::MPI_C)
      set_property(TARGET test_${name} PROPERTY LINKER_LANGUAGE CXX) # for the checks in the library's C++
    endif()
  endforeach()
endfunction()

# bd_fuzz_test(NAME LIBRARY... [RUNS N]) builds fuzz_NAME.c into the target `fuzzers`, and `ctest -L fuzz` runs it
# briefly from the files in seeds_NAME/. Without BD_FUZZ it is only compiled, with the tests.
add_custom_target(fuzzers)
function(bd_fuzz_test name)
  cmake_parse_arguments(fuzz "" RUNS "" ${ARGN})
  if(NOT fuzz_RUNS)
    set(fuzz_RUNS 10000)
  endif()
  if(NOT BD_FUZZ)
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${fuzz_UNPARSED_ARGUMENTS})
    add_dependencies(tests fuzz_${name})
    return()
  endif()
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE ${fuzz_UNPARSED_ARGUMENTS})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
  # Given a folder in place of files, libFuzzer would add to it.
  file(GLOB seeds CONFIGURE_DEPENDS seeds_${name}/*)
  list(JOIN seeds "," seeds)
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} -seed=1 -runs=${fuzz_RUNS} -timeout=60 -seed_inputs=${seeds})
  set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz)
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
