pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
find_package(simdjson REQUIRED)

add_library(bd_text STATIC added_tokens.c lexicon.c load.c load_added.c normalize.c template.c tokenizer.c trace.c
                           unicode.c utf8_shim.cpp wordpiece.c)
target_link_libraries(bd_text PUBLIC bd_base PRIVATE PkgConfig::UTF8PROC simdjson::simdjson Threads::Threads)
