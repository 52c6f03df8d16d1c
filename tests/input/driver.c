/* Prints what the input library reads, as JSON lines: each row, and after each chunk its size, hash and position.
 *   input_driver [--OPTION VALUE]... PATH...
 * Besides the command's input options: --text, --exclude, --max-bytes, --max-rows, and --mode, which is `rows`, `list`
 * (the sources), `read` or `parse` (totals, seconds and peak memory only). */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "launch/input/input.h"

enum { FORMAT, ENCODING, HEADER, TEXT_FIELD, ID_FIELD, KEEP_FIELDS, EXCLUDE, MAX_BYTES, MAX_ROWS, MODE, TEXT, OPTIONS };

static void print_notice(const char *line) { fprintf(stderr, "%s\n", line); }

static void put_string(bd_buffer *out, const char *before, const char *string) {
  bd_buffer_printf(out, "%s", before);
  bd_json_append_string(out, (bd_text){string, strlen(string)});
}

static void put_list(bd_buffer *out, const char *key, const int32_t *values, int64_t count) {
  if (!values) return;
  bd_buffer_printf(out, ",\"%s\":[", key);
  for (int64_t i = 0; i < count; i++) bd_buffer_printf(out, "%d%c", values[i], i + 1 < count ? ',' : ']');
}

static void put_row(bd_buffer *out, const bd_row *row) {
  put_string(out, "{\"path\":", row->path);
  bd_buffer_printf(out, ",\"line\":%" PRId64, row->line);
  if (row->error) put_string(out, ",\"error\":", row->error);
  if (!row->error && !row->ids) {
    bd_buffer_printf(out, ",\"text\":");
    bd_json_append_string(out, row->text);
  }
  put_list(out, "ids", row->ids, row->id_count);
  put_list(out, "types", row->types, row->id_count);
  put_list(out, "positions", row->positions, row->id_count);
  bd_buffer_printf(out, ",\"fields\":");
  bd_json_append_string(out, row->fields);
  bd_buffer_printf(out, "}\n");
}

static void flush(bd_buffer *out) {
  if (out->size) fwrite(out->data, 1, out->size, stdout);
  out->size = 0;
}

/* getrusage would count the memory of the process that started this one. */
static long peak_kilobytes(void) {
  long peak = 0;
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (status && !peak && fgets(line, sizeof line, status))
    if (strncmp(line, "VmHWM:", 6) == 0) peak = strtol(line + 6, NULL, 10);
  if (status) fclose(status);
  return peak;
}

static bd_status read_all(bd_reader *reader, const bd_input_options *options, const char **values, bd_buffer *out) {
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_buffer chunk = {0};
  const int64_t max_bytes = strtoll(values[MAX_BYTES], NULL, 10), max_rows = strtoll(values[MAX_ROWS], NULL, 10);
  const bool prints = strcmp(values[MODE], "rows") == 0, parses = strcmp(values[MODE], "read") != 0;
  int64_t total = 0;
  double reading = 0, parsing = 0;
  for (int64_t counted, parsed;; total += counted) {
    const double start = bd_now();
    chunk.size = 0;
    bd_buffer_append(&chunk, "x", 1); /* A chunk follows whatever is there, and needs no alignment. */
    BD_TRY(bd_reader_next(reader, max_bytes, max_rows, &chunk, &counted));
    const uint64_t hash = bd_reader_hash(reader);
    const double read = bd_now();
    reading += read - start;
    if (!counted) break;
    if (!parses) continue;
    bd_row *rows;
    bd_arena_reset(&arena);
    BD_TRY(bd_parse_chunk(&arena, (bd_text){chunk.data + 1, chunk.size - 1}, options, &rows, &parsed));
    parsing += bd_now() - read;
    if (parsed != counted) abort();
    if (!prints) continue;
    for (int64_t i = 0; i < parsed; i++) put_row(out, &rows[i]);
    bd_buffer_printf(out, "{\"chunk\":%" PRId64 ",\"hash\":\"%016" PRIx64 "\",\"position\":%" PRId64 "}\n", counted,
                     hash, bd_reader_position(reader));
    flush(out);
  }
  if (!prints)
    bd_buffer_printf(out, "{\"rows\":%" PRId64 ",\"position\":%" PRId64 ",\"read\":%g,\"parse\":%g,\"peak_kb\":%ld}\n",
                     total, bd_reader_position(reader), reading, parsing, peak_kilobytes());
done:
  bd_arena_free(&arena);
  bd_buffer_free(&chunk);
  return status;
}

static void put_sources(bd_buffer *out, const bd_source *sources, int count) {
  for (const bd_source *source = sources; source < sources + count; source++) {
    put_string(out, "{\"path\":", source->path);
    put_string(out, ",\"name\":", source->name);
    bd_buffer_printf(out, ",\"stem\":%zu,\"bytes\":%" PRId64 ",\"modified\":%" PRId64 "}\n",
                     bd_source_stem(source->name), source->bytes, source->modified);
  }
}

int main(int argc, char **argv) {
  static const char *const names[OPTIONS] = {"input-format", "encoding",    "header",  "text-field",
                                             "id-field",     "keep-fields", "exclude", "max-bytes",
                                             "max-rows",     "mode",        "text"};
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_buffer out = {0};
  bd_reader *reader = NULL;
  struct option table[OPTIONS + 1] = {0};
  const char *values[OPTIONS] = {[MAX_BYTES] = "16384", [MAX_ROWS] = "1000000", [MODE] = "rows"}, **texts,
             **text_fields;
  int text_count = 0, text_field_count = 0, count;
  BD_TRY(BD_NEW(&arena, texts, argc));
  BD_TRY(BD_NEW(&arena, text_fields, argc));
  for (int i = 0; i < OPTIONS; i++) table[i] = (struct option){names[i], required_argument, NULL, i};
  for (int option; (option = getopt_long(argc, argv, "", table, NULL)) != -1;) {
    if (option >= OPTIONS) abort();
    values[option] = optarg;
    if (option == TEXT) texts[text_count++] = optarg;
    if (option == TEXT_FIELD) text_fields[text_field_count++] = optarg;
  }
  const bd_input_options options = {.format = values[FORMAT],
                                    .encoding = values[ENCODING],
                                    .header = values[HEADER],
                                    .text_field = text_fields[0],
                                    .joined_fields = text_fields + 1,
                                    .joined_count = bd_max(text_field_count - 1, 0),
                                    .id_field = values[ID_FIELD],
                                    .keep_fields = values[KEEP_FIELDS]};
  bd_source *sources;
  bd_on_notice(print_notice);
  BD_TRY(bd_list_sources(&arena, (const char *const *)argv + optind, argc - optind, values[EXCLUDE], &sources, &count));
  if (strcmp(values[MODE], "list") == 0) {
    put_sources(&out, sources, count);
  } else {
    BD_TRY(text_count ? bd_reader_open_texts(texts, NULL, text_count, &reader)
                      : bd_reader_open(sources, count, &options, &reader));
    BD_TRY(read_all(reader, &options, values, &out));
  }
  flush(&out);
done:
  if (status != BD_OK) print_notice(bd_error());
  bd_reader_close(reader);
  bd_buffer_free(&out);
  bd_arena_free(&arena);
  return status == BD_OK ? 0 : status == BD_ERR_USAGE ? 2 : 1;
}
