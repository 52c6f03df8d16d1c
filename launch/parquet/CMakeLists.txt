add_library(bd_parquet_loader STATIC loader.c)
target_link_libraries(bd_parquet_loader PUBLIC bd_base)
