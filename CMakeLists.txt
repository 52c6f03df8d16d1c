cmake_minimum_required(VERSION 3.24)
project(bert_dist VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Tensor-parallel inference for BERT-style encoders, on CPUs and GPUs")

option(BD_CUDA "Build the CUDA module if a toolkit and NCCL are found" ON)
option(BD_ONEDNN "Use oneDNN for CPU products" ON)
option(BD_BUNDLE "Prepare the folder for offline hosts that scripts/bundle makes" OFF)
option(BD_WERROR "Treat warnings as errors" OFF)
option(BD_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(BD_FUZZ "Build the fuzzers, which need clang and BD_SANITIZE" OFF)

set(BD_PYTHON python3 CACHE STRING "A Python for the tests, whose pyarrow may also supply Parquet")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF) # Otherwise GCC's default needs no flag, and clang-tidy assumes C++14.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-fno-semantic-interposition>")
if(BD_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-g;-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
endif()
if(BD_FUZZ)
  if(NOT BD_SANITIZE OR NOT CMAKE_C_COMPILER_ID STREQUAL "Clang" OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "BD_FUZZ needs -DBD_SANITIZE=ON, CC=clang and CXX=clang++")
  endif()
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=fuzzer-no-link>)
endif()

include(GNUInstallDirs)
set(BD_MODULE_DIR ${CMAKE_INSTALL_LIBDIR}/bert_dist)
# What is installed goes on finding the libraries that it was built with, such as a site's MPI.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

if(BD_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()

# Each folder is a library that links only to those before it.
foreach(folder base dist kernels placement text checkpoint layers model api launch)
  add_subdirectory(${folder})
endforeach()
# To leave room for the installed search path, CMake would add an empty entry, which means the working folder.
foreach(binary bert_dist bert_dist_qualify bert_dist_library bert_dist_cuda bert_dist_parquet)
  if(TARGET ${binary})
    set_target_properties(${binary} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  endif()
endforeach()
add_subdirectory(packaging)
add_subdirectory(examples)
set_target_properties(encoder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}) # for scripts/check-gpu

# An empty share has no memory, and clang objects to adding 0 to its NULL.
if(BD_FUZZ)
  set_property(TARGET bd_dist bd_kernels bd_placement bert_dist_library
               APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
  set_property(SOURCE base/host_device.c DIRECTORY base PROPERTY COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()

enable_testing()
add_subdirectory(tests)
if(BD_BUNDLE)
  include(packaging/bundle.cmake)
endif()
