bd_unit_test(cores bd_dist)
bd_unit_test(cpu_kernels bd_kernels)
bd_python_test(int8)
bd_python_test(int16)
bd_python_test(openmp)

find_package(OpenMP REQUIRED COMPONENTS C)
bd_unit_test(teams bert_dist_library OpenMP::OpenMP_C m)
