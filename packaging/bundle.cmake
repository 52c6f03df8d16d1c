# The component `bundle`, which scripts/bundle installs: the binaries with the libraries that they need, laid out as a
# checkout is, so that the scripts find them.
set(binaries bert_dist bert_dist_qualify bert_dist_library encoder)
# Unlike a RUNPATH, an RPATH also serves the libraries' own libraries.
foreach(binary ${binaries})
  set_property(TARGET ${binary} PROPERTY INSTALL_RPATH $ORIGIN $ORIGIN/lib)
  set_property(TARGET ${binary} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
  set_property(TARGET ${binary} PROPERTY INSTALL_RPATH_USE_LINK_PATH OFF)
endforeach()
install(TARGETS ${binaries} RUNTIME_DEPENDENCY_SET needed DESTINATION build COMPONENT bundle)
if(NOT TARGET bert_dist_cuda)
  message(FATAL_ERROR "A bundle needs the CUDA toolkit and NCCL: set CUDAToolkit_ROOT and NCCL_ROOT")
endif()
set_property(TARGET bert_dist_cuda PROPERTY INSTALL_RPATH /usr/local/cuda/lib64)
install(TARGETS bert_dist_cuda bert_dist_cuda_emulated DESTINATION build COMPONENT bundle)

# The host's MPI knows its network, and the libraries that its MPI and CUDA load must be no older than they expect.
set(of_the_host "^ld-" "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+|mpi|hwloc)\\.so")
install(RUNTIME_DEPENDENCY_SET needed PRE_EXCLUDE_REGEXES ${of_the_host} DESTINATION build/lib COMPONENT bundle)
# For an MPI that has its hwloc built in.
install(RUNTIME_DEPENDENCY_SET needed PRE_INCLUDE_REGEXES "^lib(hwloc|udev)\\.so" PRE_EXCLUDE_REGEXES .
        DESTINATION build/spare COMPONENT bundle)

install(PROGRAMS scripts/check-gpu packaging/with-spares DESTINATION scripts COMPONENT bundle)
install(DIRECTORY bench DESTINATION . COMPONENT bundle PATTERN __pycache__ EXCLUDE)
