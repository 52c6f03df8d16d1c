foreach(name outputs resume output_folders parquet_folders scale hosts slurm)
  bd_python_test(${name})
endforeach()
