pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
find_package(simdjson REQUIRED)

add_library(bd_text STATIC added_tokens.c bpe.c byte_level.c character_map.c classes.c compose.c decode.c lexicon.c
                           load.c load_added.c load_stages.c normalize.c rewrite.c split.c template.c tokenizer.c
                           trace.c unicode.c unigram.c utf8_shim.cpp vocabulary.c wordpiece.c)
target_link_libraries(bd_text PUBLIC bd_base PRIVATE PkgConfig::UTF8PROC simdjson::simdjson Threads::Threads)
