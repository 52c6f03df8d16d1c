find_package(simdjson REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

add_library(bd_base STATIC arena.c buffer.c cache.c dtype.c e4m3.c file.c host_device.c json.c json_ids.c
                           json_shim.cpp module.c printable.c settings.c status.c words.c)
target_link_libraries(bd_base PUBLIC m PRIVATE simdjson::simdjson PkgConfig::UTF8PROC PkgConfig::XXHASH ${CMAKE_DL_LIBS})

file(RELATIVE_PATH modules ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/bert_dist)
set_property(SOURCE module.c PROPERTY COMPILE_DEFINITIONS BD_MODULES_FROM_COMMAND="${modules}/")

# conda-forge's C++ libraries need the libstdc++ beside them, which is newer than a site's compiler's.
get_target_property(library simdjson::simdjson LOCATION)
cmake_path(GET library PARENT_PATH libraries)
if(EXISTS ${libraries}/libstdc++.so.6 AND NOT libraries IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  target_link_libraries(bd_base PRIVATE ${libraries}/libstdc++.so.6)
endif()
