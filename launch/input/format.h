/* The formats, by the names of --input-format and by file extension. */
#pragma once

#include "base/status.h"

typedef enum { BD_INPUT_TEXT, BD_INPUT_JSON, BD_INPUT_TABLE, BD_INPUT_PARQUET } bd_input_kind;

typedef enum {
  BD_QUOTES_USUAL, /* always, except between tabs, where writers disagree and each row must show which it means */
  BD_QUOTES_ALWAYS,
  BD_QUOTES_NEVER,
} bd_quoting;

typedef struct {
  const char *name;
  const char *delimiters; /* that a table may have, the likeliest first */
  bd_input_kind kind;
  bd_quoting quoting;
} bd_input_format;

bd_status bd_input_format_named(const char *name, const bd_input_format **out);

/* NULL if the extension is not known. */
const bd_input_format *bd_input_format_of(const char *path);

bool bd_has_compressed_name(const char *path);

/* For a name like "a.jsonl.bz2", of data in a compression that is not read: the length of "a.jsonl". Otherwise 0. */
size_t bd_unpacked_name_length(const char *path);
