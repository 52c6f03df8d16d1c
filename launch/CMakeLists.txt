add_subdirectory(parquet)
add_subdirectory(input)
