pkg_check_modules(INPUT_LIBRARIES REQUIRED IMPORTED_TARGET libarchive libutf8proc libxxhash)

add_library(bd_input STATIC chunk.c fields.c format.c json_fields.c json_row.c parse.c reader.c scan.c sources.c start.c
                            stream.c)
target_link_libraries(bd_input PUBLIC bd_base PRIVATE bd_parquet_loader bd_text PkgConfig::INPUT_LIBRARIES)
