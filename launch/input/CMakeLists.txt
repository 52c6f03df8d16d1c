pkg_check_modules(INPUT_LIBRARIES REQUIRED IMPORTED_TARGET libutf8proc libxxhash libzstd zlib)

add_library(bd_input STATIC cells.c chunk.c field_messages.c fields.c format.c json_fields.c json_row.c names.c newline.c
                            parse.c reader.c scan.c signatures.c sniff.c sources.c start.c stream.c table_header.c
                            table_row.c table_shape.c watch.c)
target_link_libraries(bd_input PUBLIC bd_base
                               PRIVATE bd_parquet_loader bd_text PkgConfig::INPUT_LIBRARIES)

# The iconv.h of a conda environment hides the C library's and needs a library of its own, which FindIconv misses.
find_library(BD_ICONV_LIBRARY iconv)
if(BD_ICONV_LIBRARY)
  target_link_libraries(bd_input PRIVATE ${BD_ICONV_LIBRARY})
endif()
