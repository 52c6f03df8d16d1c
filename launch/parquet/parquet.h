/* Parquet, through Arrow's library in a module that is loaded on demand. Rows cross this boundary as JSON lines. */
#pragma once

#include "base/buffer.h"
#include "base/dtype.h"

BD_BEGIN_C

typedef struct bd_parquet_reader bd_parquet_reader;

typedef struct {
  const char *path;
  const char *lines_path;   /* one object for each row; its members become columns */
  const char *vectors_path; /* one vector for each line, which becomes the column "embedding" */
} bd_parquet_part;

/* Files that share one schema. */
typedef struct {
  const bd_parquet_part *parts;
  int64_t part_count;
  /* A JSON object. Its members are columns even with no rows, and their types are fixed by its values. One that
   * is `false` is that in the rows that lack it. */
  const char *example;
  int64_t vectors_offset; /* of the first vector's first byte */
  int64_t width;          /* 0 if there are no vectors */
  bd_dtype dtype;         /* BD_F32 or BD_F16 */
} bd_parquet_table;

/* The module exports one of these, named bd_parquet_module_entry. Memory use never grows with the file. */
typedef struct {
  bd_status (*open)(const char *path, bd_parquet_reader **out);
  /* The top-level columns' names, by index; NULL past the last. */
  const char *(*column)(const bd_parquet_reader *reader, int index);
  /* Whether that column is of strings, or of bytes, as which old writers store them. */
  bool (*holds_text)(const bd_parquet_reader *reader, int index);
  /* Before the first read: only these columns will be read. */
  bd_status (*select)(bd_parquet_reader *reader, const int *columns, int count);
  /* Appends some rows, each one JSON object and a line break; nothing at the end. `share` is the part of the file's
   * rows given so far, from 0 to 1. */
  bd_status (*read)(bd_parquet_reader *reader, bd_buffer *lines, double *share);
  /* Accepts NULL. */
  void (*close)(bd_parquet_reader *reader);

  /* Creates or replaces each part's file. The caller syncs and renames them. */
  bd_status (*write)(const bd_parquet_table *table);
} bd_parquet_module;

/* Safe on several threads. In a build without Parquet, the error says how to get it. */
bd_status bd_parquet_find(const bd_parquet_module **out);

BD_END_C
