add_library(bd_cuda_loader STATIC loader.c)
target_link_libraries(bd_cuda_loader PUBLIC bd_base PRIVATE ${CMAKE_DL_LIBS})
