# The components are `core`, and `cuda` and `parquet` where those modules are built. Each is a .deb.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)
find_package(MPI REQUIRED COMPONENTS C)

install(TARGETS bert_dist)
if(TARGET bert_dist_cuda)
  install(TARGETS bert_dist_cuda bert_dist_qualify DESTINATION ${BD_MODULE_DIR} COMPONENT cuda)
endif()
install(DIRECTORY ../docs ../examples DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES ../README.md ../CHANGELOG.md ../CONTRIBUTING.md TYPE DOC)

# The library. In C++, mpi.h would otherwise ask for bindings that are a library of their own.
set(mpi_definitions OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
add_library(bert_dist::bert_dist ALIAS bert_dist_library)
set_target_properties(bert_dist_library PROPERTIES EXPORT_NAME bert_dist)
target_compile_definitions(bert_dist_library INTERFACE ${mpi_definitions})
install(TARGETS bert_dist_library EXPORT bert_distTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/bert_dist TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/bert_dist)
configure_file(bert_distConfig.cmake.in bert_distConfig.cmake @ONLY)
write_basic_package_version_file(bert_distConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT bert_distTargets NAMESPACE bert_dist:: DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bert_distConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/bert_distConfigVersion.cmake
        DESTINATION ${package_dir})

# MPIs agree on no name for a .pc file, so ours spells out the flags of the one that the library was built with.
file(RELATIVE_PATH pc_include_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_includes)
list(TRANSFORM mpi_definitions PREPEND -D)
string(JOIN " " pc_mpi_cflags ${mpi_includes} ${mpi_definitions} ${MPI_C_COMPILE_OPTIONS})
string(JOIN " " pc_mpi_libs ${MPI_C_LINK_FLAGS} ${MPI_C_LIBRARIES})
configure_file(bert_dist.pc.in bert_dist.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bert_dist.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The man page and the completions take their commands and options from the command's own table. The command itself
# cannot serve, since it starts MPI, which a cluster's login node may not allow.
add_executable(fill_template fill_template.c ../launch/options.c)
target_link_libraries(fill_template PRIVATE bd_model)

function(bd_fill_template kind file destination installed_name)
  configure_file(${file}.in ${file}.in @ONLY)
  add_custom_command(OUTPUT ${file} COMMAND fill_template ${kind} < ${file}.in > ${file}
                     DEPENDS fill_template ${CMAKE_CURRENT_BINARY_DIR}/${file}.in)
  add_custom_target(bert_dist_${kind} ALL DEPENDS ${file})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION ${destination} RENAME ${installed_name})
endfunction()

bd_fill_template(man bert_dist.1 ${CMAKE_INSTALL_MANDIR}/man1 bert_dist.1)
bd_fill_template(bash bert_dist.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions bert_dist)
bd_fill_template(fish bert_dist.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d bert_dist.fish)

include(deb.cmake)
