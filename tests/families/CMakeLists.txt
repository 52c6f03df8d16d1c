foreach(name seeded real)
  bd_python_test(${name})
endforeach()
