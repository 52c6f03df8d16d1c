/* libFuzzer's entry: the same bytes as each format. The first byte picks the options and the size of chunks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/json.h"
#include "launch/input/input.h"
#include "text/unicode.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "not true: %s\n", #condition), abort()))

typedef struct {
  bd_status status;
  int64_t rows;
  uint64_t hash;
} outcome;

static void check_row(bd_arena *arena, const bd_row *row) {
  REQUIRE(row->error || (row->ids ? row->id_count > 0 : bd_utf8_is_valid(row->text)));
  for (int64_t i = 0; row->ids && i < row->id_count; i++) REQUIRE(row->ids[i] >= 0);
  const char *object;
  const bd_json *root;
  REQUIRE(!memchr(row->fields.data, '\n', row->fields.size));
  REQUIRE(bd_arena_printf(arena, &object, "{\"row\":0%.*s}", (int)row->fields.size, row->fields.data) == BD_OK);
  REQUIRE(bd_json_parse(arena, (bd_text){object, strlen(object)}, &root) == BD_OK);
}

static outcome read_all(const bd_source *source, const bd_input_options *options, int64_t max_bytes) {
  outcome result = {0};
  bd_arena arena = {0};
  bd_buffer chunk = {0};
  bd_reader *reader;
  REQUIRE(bd_reader_open(source, 1, options, &reader) == BD_OK);
  for (int64_t counted, parsed, line = 1;; result.rows += counted, chunk.size = 0) {
    result.status = bd_reader_next(reader, max_bytes, INT64_MAX, &chunk, &counted);
    if (!counted) break;
    bd_row *rows;
    bd_arena_reset(&arena);
    REQUIRE(bd_parse_chunk(&arena, (bd_text){chunk.data, chunk.size}, options, &rows, &parsed) == BD_OK);
    REQUIRE(parsed == counted);
    for (int64_t i = 0; i < parsed; line = rows[i++].line) {
      REQUIRE(rows[i].line >= line);
      check_row(&arena, &rows[i]);
    }
  }
  result.hash = bd_reader_hash(reader);
  bd_reader_close(reader);
  bd_buffer_free(&chunk);
  bd_arena_free(&arena);
  return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char *const formats[] = {NULL, "text", "json", "csv", "tsv", "tsv-raw", "tsv-quoted"};
  static const char *const joined[] = {"text"};
  static const bd_input_options choices[] = {
      {0},
      {.keep_fields = "a,text"},
      {.text_field = "a", .id_field = "b"},
      {.text_field = "input_ids"},
      {.header = "none", .text_field = "2", .id_field = "1", .keep_fields = "2"},
      {.header = "2"},
      {.text_field = "a", .joined_fields = joined, .joined_count = 1},
      {.encoding = "SHIFT_JIS"},
  };
  if (!size) return 0;
  char path[32];
  const int file = memfd_create("rows", 0);
  REQUIRE(file >= 0 && write(file, data + 1, size - 1) == (ssize_t)size - 1);
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  /* With no size it counts as a pipe, which keeps Arrow's parser out of this. */
  const bd_source source = {.path = path, .name = path, .bytes = -1};
  for (size_t i = 0; i < BD_COUNT(formats); i++) {
    bd_input_options options = choices[data[0] % BD_COUNT(choices)];
    options.format = formats[i];
    const outcome whole = read_all(&source, &options, INT64_MAX), cut = read_all(&source, &options, 1 + data[0]);
    REQUIRE(whole.status == cut.status);
    REQUIRE(whole.status != BD_OK || (whole.rows == cut.rows && whole.hash == cut.hash));
  }
  close(file);
  return 0;
}
