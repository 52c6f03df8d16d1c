add_subdirectory(parquet)
add_subdirectory(input)

find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

add_executable(bert_dist
  call_cases.c console.c doctor.c doctor_paths.c epilogue_cases.c kernel_cases.c main.c options.c
  job/batches.c job/encode.c job/format.c job/identity.c job/job.c job/message.c job/report.c job/station.c
  job/numerics.c job/unit.c job/windows.c job/work.c
  tasks/example.c tasks/scores.c tasks/spans.c tasks/vectors.c
  output/cut_marks.c output/earlier.c output/finish.c output/folder.c output/guard.c output/journal.c output/manifest.c
  output/moves.c
  output/output.c output/owner.c output/receipt.c output/sink.c output/workshop.c)
add_subdirectory(bench)
add_subdirectory(plan)
add_subdirectory(qualify)
target_compile_definitions(bert_dist PRIVATE BD_VERSION="${PROJECT_VERSION}")
target_link_libraries(bert_dist PRIVATE
  bd_input bd_parquet_loader bd_model OpenMP::OpenMP_C PkgConfig::UTF8PROC PkgConfig::XXHASH Threads::Threads)
# Linking every object makes a name that two folders define an error, not a silent choice.
set_property(TARGET bert_dist PROPERTY LINK_LIBRARY_OVERRIDE
  "WHOLE_ARCHIVE,bd_base,bd_dist,bd_kernels,bd_placement,bd_text,bd_checkpoint,bd_layers,bd_model,bd_input")
# The CUDA and Parquet modules call back into the executable.
set_target_properties(bert_dist PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
