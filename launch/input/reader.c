/* Cuts the sources' rows into chunks, and keeps their hash. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/json.h"
#include "launch/input/bytes.h"
#include "launch/input/start.h"
#include "launch/input/table_shape.h"
#include "launch/input/watch.h"

struct bd_reader {
  const bd_source *sources;
  const char *const *texts, *const *pairs; /* in place of sources */
  int count, next;
  const bd_input_options *options;
  XXH3_state_t *hash;
  int64_t finished_bytes, position;

  /* Of the source in hand. */
  const bd_source *source;
  bool has_given_rows;
  bd_buffer literal_pair;
  bd_arena arena;
  bd_watch watch;
  bd_input_stream stream;
  bd_scanner scanner;
};

static bd_status create(bd_reader initial, bd_reader **out) {
  bd_reader *reader = *out = malloc(sizeof *reader);
  if (reader) *reader = initial;
  if (reader && (reader->hash = XXH3_createState()) && XXH3_64bits_reset(reader->hash) == XXH_OK) return BD_OK;
  bd_reader_close(reader);
  *out = NULL;
  return bd_fail(BD_ERR_MEMORY, "out of memory for a reader");
}

bd_status bd_reader_open(const bd_source *sources, int count, const bd_input_options *options, bd_reader **out) {
  *out = NULL;
  if (options->format) BD_CHECK(bd_input_format_named(options->format, &(const bd_input_format *){NULL}));
  BD_CHECK(bd_header_option(options, &(int64_t){0}));
  if (options->encoding) BD_CHECK(bd_encoding_check(options->encoding));
  return create((bd_reader){.sources = sources, .count = count, .options = options}, out);
}

bd_status bd_reader_open_texts(const char *const *texts, const char *const *pairs, int count, bd_reader **out) {
  *out = NULL;
  for (int i = 0; i < count; i++)
    if (strlen(texts[i]) > BD_MAX_ROW_BYTES)
      return bd_fail(BD_ERR_INPUT, "--text number %d is longer than the limit of 64 MiB", i + 1);
  static bd_used_field pair_fields[BD_FIRST_KEPT_FIELD] = {{"text", "", 0}, {"pair", "", 0}, {"id", "id", 0}};
  bd_reader initial = {.texts = texts, .pairs = pairs, .count = count};
  if (pairs)
    initial.scanner.layout = (bd_row_layout){BD_ROWS_JSON, .field_count = BD_FIRST_KEPT_FIELD, .fields = pair_fields};
  return create(initial, out);
}

void bd_reader_close(bd_reader *reader) {
  if (!reader) return;
  bd_input_stream_close(&reader->stream);
  bd_arena_free(&reader->arena);
  bd_buffer_free(&reader->literal_pair);
  XXH3_freeState(reader->hash);
  free(reader);
}

static bd_status next_row(bd_reader *reader, bd_raw_row *row) {
  if (!reader->texts) return bd_scan_row(&reader->scanner, row);
  *row = (bd_raw_row){0};
  if (reader->next == reader->count) return BD_OK;
  const char *text = reader->texts[reader->next++];
  *row = (bd_raw_row){.bytes = bd_text_of(text), .line = reader->next};
  if (!reader->pairs) return BD_OK;
  bd_buffer *json = &reader->literal_pair;
  json->size = 0;
  bd_buffer_printf(json, "{\"text\":");
  bd_json_append_string(json, row->bytes);
  bd_buffer_printf(json, ",\"pair\":");
  bd_json_append_string(json, bd_text_of(reader->pairs[reader->next - 1]));
  bd_buffer_printf(json, "}");
  row->bytes = (bd_text){json->data, json->size};
  return bd_buffer_status(json);
}

/* Only the rows' own bytes and a line break for each count toward `max_bytes`, so a path never moves a cut. */
static bd_status cut_chunk(bd_reader *reader, const char *path, int64_t max_bytes, int64_t max_rows, bd_buffer *chunk,
                           int64_t *rows) {
  bd_chunk_put_origin(chunk, (bd_row_origin){path, reader->stream.parquet});
  const size_t layout_start = chunk->size;
  bd_chunk_put_layout(chunk, &reader->scanner.layout);
  const size_t hash_start = reader->has_given_rows ? chunk->size : layout_start;
  int64_t bytes = 0;
  do {
    bd_raw_row row;
    BD_CHECK(next_row(reader, &row));
    if (!row.bytes.data) break;
    bd_chunk_put_row(chunk, &row);
    bytes += row.bytes.size + 1;
  } while (++*rows < max_rows && bytes < max_bytes);
  BD_CHECK(bd_buffer_status(chunk));
  if (!*rows) return BD_OK;
  XXH3_64bits_update(reader->hash, chunk->data + hash_start, chunk->size - hash_start);
  reader->has_given_rows = true;
  return BD_OK;
}

static bd_status start_source(bd_reader *reader) {
  reader->source = &reader->sources[reader->next++];
  reader->has_given_rows = false;
  bd_arena_reset(&reader->arena);
  BD_CHECK(bd_watch_start(&reader->watch, reader->source));
  return bd_start_source(&reader->arena, reader->source, reader->options, &reader->stream, &reader->scanner);
}

static bd_status next_chunk(bd_reader *reader, int64_t max_bytes, int64_t max_rows, bd_buffer *chunk, int64_t *rows) {
  if (reader->texts) return cut_chunk(reader, "--text", max_bytes, max_rows, chunk, rows);
  const size_t before = chunk->size;
  while (reader->source || reader->next < reader->count) {
    bd_status status = reader->source ? BD_OK : start_source(reader);
    if (status == BD_OK) status = cut_chunk(reader, reader->stream.path, max_bytes, max_rows, chunk, rows);
    /* A change to the file is the cause of whatever else went wrong. */
    BD_CHECK(bd_watch_check(&reader->watch, status != BD_OK || reader->stream.ended || *rows == 0));
    BD_CHECK(status);
    const int64_t stored = bd_input_stream_stored(&reader->stream, reader->scanner.offset, reader->source->bytes);
    reader->position = bd_max(reader->position, reader->finished_bytes + stored);
    if (*rows) break;
    chunk->size = before;
    reader->position = reader->finished_bytes =
        bd_max(reader->position, reader->finished_bytes + reader->source->bytes);
    bd_input_stream_close(&reader->stream);
    reader->source = NULL;
  }
  return BD_OK;
}

bd_status bd_reader_next(bd_reader *reader, int64_t max_bytes, int64_t max_rows, bd_buffer *chunk, int64_t *rows) {
  const size_t before = chunk->size;
  *rows = 0;
  const bd_status status = next_chunk(reader, max_bytes, max_rows, chunk, rows);
  if (status != BD_OK) *rows = 0;
  if (!*rows) chunk->size = before;
  return status;
}

uint64_t bd_reader_hash(const bd_reader *reader) { return XXH3_64bits_digest(reader->hash); }

int64_t bd_reader_position(const bd_reader *reader) { return reader->position; }
