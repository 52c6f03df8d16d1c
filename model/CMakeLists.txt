find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(bd_model STATIC arithmetic.c choice.c cost.c embed.c fidelity.c hardware.c load.c model.c numerics.c
  options.c probe_kernels.c probe_link.c rates.c replica.c sample.c sequences.c session.c settings.c share.c
  self_check.c trial.c trial_rows.c whole.c paths/child.c paths/qualify.c paths/rehearsal.c paths/search.c)
target_compile_definitions(bd_model PRIVATE BD_VERSION="${PROJECT_VERSION}")
target_link_libraries(bd_model PUBLIC bd_layers bd_checkpoint bd_cuda_loader PRIVATE OpenMP::OpenMP_C PkgConfig::XXHASH)
