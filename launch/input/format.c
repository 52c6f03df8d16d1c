#include "launch/input/format.h"

#include <string.h>
#include <strings.h>

#include "launch/input/input.h"

enum { TEXT, JSONL, JSON, CSV, TSV, PARQUET };

static const bd_input_format formats[] = {
    [TEXT] = {.name = "text", .kind = BD_INPUT_TEXT},       [JSONL] = {.name = "jsonl", .kind = BD_INPUT_JSON},
    [JSON] = {.name = "json", .kind = BD_INPUT_JSON},       [CSV] = {"csv", ",;\t|", BD_INPUT_TABLE, BD_QUOTES_USUAL},
    [TSV] = {"tsv", "\t", BD_INPUT_TABLE, BD_QUOTES_USUAL}, [PARQUET] = {.name = "parquet", .kind = BD_INPUT_PARQUET},
    {"csv-comma", ",", BD_INPUT_TABLE, BD_QUOTES_ALWAYS},   {"csv-semicolon", ";", BD_INPUT_TABLE, BD_QUOTES_ALWAYS},
    {"csv-pipe", "|", BD_INPUT_TABLE, BD_QUOTES_ALWAYS},    {"tsv-quoted", "\t", BD_INPUT_TABLE, BD_QUOTES_ALWAYS},
    {"tsv-raw", "\t", BD_INPUT_TABLE, BD_QUOTES_NEVER},
};

static const struct {
  const char *ending;
  int format;
} extensions[] = {{".txt", TEXT}, {".jsonl", JSONL}, {".ndjson", JSONL},    {".json", JSON},
                  {".csv", CSV},  {".tsv", TSV},     {".parquet", PARQUET}, {".pq", PARQUET}};

static const char *const compressed_endings[] = {".gz", ".zst", ".zstd"};
static const char *const unread_endings[] = {".bz2",     ".xz", ".lzma", ".lz4", ".snappy",
                                             ".deflate", ".br", ".Z",    ".zip", ".7z"};

bd_status bd_input_format_named(const char *name, const bd_input_format **out) {
  for (*out = formats; *out < formats + BD_COUNT(formats); ++*out)
    if (strcasecmp(name, (*out)->name) == 0) return BD_OK;
  bd_set_error("--input-format %s is not one of: %s", name, formats[0].name);
  for (size_t i = 1; i < BD_COUNT(formats); i++) bd_set_error("%s, %s", bd_error(), formats[i].name);
  return BD_ERR_USAGE;
}

static bool strip_ending(const char *name, size_t *length, const char *ending) {
  const size_t size = strlen(ending);
  if (*length <= size || strncasecmp(name + *length - size, ending, size) != 0) return false;
  *length -= size;
  return true;
}

static bool strip_compression(const char *name, size_t *length) {
  for (size_t i = 0; i < BD_COUNT(compressed_endings); i++)
    if (strip_ending(name, length, compressed_endings[i])) return true;
  return false;
}

static const bd_input_format *strip_extensions(const char *name, size_t *length) {
  strip_compression(name, length);
  for (size_t i = 0; i < BD_COUNT(extensions); i++)
    if (strip_ending(name, length, extensions[i].ending)) return &formats[extensions[i].format];
  return NULL;
}

const bd_input_format *bd_input_format_of(const char *path) { return strip_extensions(path, &(size_t){strlen(path)}); }

bool bd_is_named_parquet(const bd_source *source, const bd_input_options *options) {
  if (options->format) return strcasecmp(options->format, formats[PARQUET].name) == 0;
  return bd_input_format_of(source->path) == &formats[PARQUET];
}

bool bd_has_compressed_name(const char *path) { return strip_compression(path, &(size_t){strlen(path)}); }

size_t bd_unpacked_name_length(const char *path) {
  for (size_t i = 0; i < BD_COUNT(unread_endings); i++) {
    size_t length = strlen(path);
    if (strip_ending(path, &length, unread_endings[i])) return strip_extensions(path, &(size_t){length}) ? length : 0;
  }
  return 0;
}

size_t bd_source_stem(const char *name) {
  size_t length = strlen(name);
  strip_extensions(name, &length);
  return length;
}
