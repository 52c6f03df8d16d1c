/* The Parquet module from a shell. It exits with the status.
 *   columns FILE
 *   read FILE INDEX...    prints the lines, and each share on stderr
 *   write FILE LINES EXAMPLE [VECTORS OFFSET WIDTH fp32|fp16] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launch/parquet/parquet.h"

static bd_status print_columns(const bd_parquet_module *parquet, const char *path) {
  bd_parquet_reader *reader;
  BD_CHECK(parquet->open(path, &reader));
  for (int i = 0; parquet->column(reader, i); i++) puts(parquet->column(reader, i));
  parquet->close(reader);
  return BD_OK;
}

static bd_status print_rows(const bd_parquet_module *parquet, const char *path, char **indices, int count) {
  bd_status status = BD_OK;
  bd_parquet_reader *reader = NULL;
  bd_buffer lines = {0};
  int columns[count + 1];
  for (int i = 0; i < count; i++) columns[i] = atoi(indices[i]);
  BD_TRY(parquet->open(path, &reader));
  BD_TRY(parquet->select(reader, columns, count));
  do {
    double share;
    lines.size = 0;
    BD_TRY(parquet->read(reader, &lines, &share));
    if (lines.size) fwrite(lines.data, 1, lines.size, stdout);
    fprintf(stderr, "%.17g\n", share);
  } while (lines.size);
done:
  parquet->close(reader);
  bd_buffer_free(&lines);
  return status;
}

static bd_status run(const char *command, const char *path, char **rest, int count) {
  const bd_parquet_module *parquet;
  BD_CHECK(bd_parquet_find(&parquet));
  if (strcmp(command, "columns") == 0) return print_columns(parquet, path);
  if (strcmp(command, "read") == 0) return print_rows(parquet, path, rest, count);
  bd_parquet_part part = {.path = path, .lines_path = rest[0]};
  bd_parquet_table table = {.parts = &part, .part_count = 1, .example = rest[1]};
  if (count == 6) {
    part.vectors_path = rest[2];
    table.vectors_offset = atoll(rest[3]);
    table.width = atoll(rest[4]);
    table.dtype = strcmp(rest[5], "fp16") == 0 ? BD_F16 : BD_F32;
  }
  return parquet->write(&table);
}

int main(int count, char **words) {
  const bd_status status =
      count < 3 ? bd_fail(BD_ERR_USAGE, "see driver.c") : run(words[1], words[2], words + 3, count - 3);
  if (status != BD_OK) fprintf(stderr, "error: %s\n", bd_error());
  return status;
}
