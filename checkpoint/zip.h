/* Where the entries of an uncompressed zip archive lie. */
#pragma once

#include "checkpoint/tensor_file.h"

typedef struct bd_zip_entry {
  const char *name;
  bd_range bytes; /* within the file */
  const struct bd_zip_entry *next;
} bd_zip_entry;

/* Reads only the headers. Fails with a reason that names no file: the caller adds it. */
bd_status bd_zip_list(bd_arena *arena, const bd_tensor_file *file, const bd_zip_entry **out);
