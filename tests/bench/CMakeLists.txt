bd_python_test(bench)
bd_python_test(gpu)
