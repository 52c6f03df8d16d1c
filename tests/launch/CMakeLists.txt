foreach(name accuracy small_models tools refusals launchers)
  bd_python_test(${name})
endforeach()
