# The command and the library both start it, and find it where they find the CUDA module.
add_executable(bert_dist_qualify batches.c contestant.c main.c)
target_link_libraries(bert_dist_qualify PRIVATE bd_model OpenMP::OpenMP_C)
set_property(TARGET bert_dist_qualify PROPERTY LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,bd_base,bd_dist") # for that module
set_target_properties(bert_dist_qualify PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(bert_dist bert_dist_qualify)
add_dependencies(bert_dist_library bert_dist_qualify)
