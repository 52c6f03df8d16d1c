foreach(name accuracy auto trial fidelity small_models tools refusals launchers)
  bd_python_test(${name})
endforeach()
