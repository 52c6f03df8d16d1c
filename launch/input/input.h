/* Rows from the files that people have. A reader only finds where rows end, and cuts the input into chunks.
 * A chunk is self-contained bytes, which any rank can parse. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

/* NULL means: find it unaided where only one reading is sensible, and otherwise say which option is needed. */
typedef struct {
  const char *format;      /* --input-format */
  const char *encoding;    /* --encoding */
  const char *header;      /* --header: a table's header line, from 1, or "none" */
  const char *text_field;  /* --text-field */
  const char *pair_field;  /* --pair-field */
  const char *id_field;    /* --id-field */
  const char *keep_fields; /* --keep-fields, with commas between them */
  /* Each --text-field after the first. */
  const char *const *joined_fields;
  int joined_count;
  bool needs_pair; /* rows have a second text even without --pair-field */
  bool takes_pair; /* they have one if the fields can only be read as a pair */
} bd_input_options;

typedef struct {
  const char *path; /* "-" is standard input */
  const char *name; /* below the folder that was given, or else the last part of the path */
  int64_t bytes;    /* negative if unknown */
  int64_t modified; /* nanoseconds since 1970 */
} bd_source;

/* Files stay in the order given. A folder stands for the data files below it, in byte order of their names, without
 * names that start with "." or "_", files that are listed already, what jobs write beside their results, and the folder
 * `excluded` (the output, or NULL). */
bd_status bd_list_sources(bd_arena *arena, const char *const *paths, int path_count, const char *excluded,
                          bd_source **sources, int *count);

/* Whether the source's name, or the options, say that it is Parquet. */
bool bd_is_named_parquet(const bd_source *source, const bd_input_options *options);

/* How a file from --stats starts. */
#define BD_STATS_OPENING "{\"kind\":\"bert_dist stats\","

/* The length of `name` without its extensions for format and compression: 7 for "a/b.v21.jsonl.gz". */
size_t bd_source_stem(const char *name);

typedef struct bd_reader bd_reader;

/* Reads the sources one after another. They and `options` outlive the reader. */
bd_status bd_reader_open(const bd_source *sources, int count, const bd_input_options *options, bd_reader **out);

/* Each text is one row, whatever it contains. `pairs` is NULL, or has a second text for each. */
bd_status bd_reader_open_texts(const char *const *texts, const char *const *pairs, int count, bd_reader **out);

/* Accepts NULL. */
void bd_reader_close(bd_reader *reader);

/* Appends a chunk of consecutive rows from one source, and gives their number, which is 0 only at the end.
 * The chunk ends at `max_rows`, or with the row that brings it to `max_bytes`. Where it ends depends on nothing else,
 * such as how reads happen to return. Fails if a file is no longer as it was listed. */
bd_status bd_reader_next(bd_reader *reader, int64_t max_bytes, int64_t max_rows, bd_buffer *chunk, int64_t *rows);

/* Of all rows given so far and of whatever decides how they parse, such as a header. It is the same however the rows
 * were cut into chunks, and does not depend on paths. Journals store it, so it never changes between releases. */
uint64_t bd_reader_hash(const bd_reader *reader);

/* About how many of the sources' stored bytes the rows so far took. */
int64_t bd_reader_position(const bd_reader *reader);

typedef struct {
  const char *path;  /* of the source; "--text" for a literal row */
  int64_t line;      /* where the row starts, from 1; for Parquet and literal rows, the row's number from 1 */
  const char *error; /* why the row is bad, without its place; NULL if it is good */
  bd_text text;      /* UTF-8 */
  bd_text pair;      /* a second text, or NULL */
  /* In place of `text` if `ids` is not NULL: non-negative, and at least one. `types` and `positions` may be NULL. */
  const int32_t *ids, *types, *positions;
  int64_t id_count;
  /* The id and the kept fields as valid JSON members, each after a comma: ,"id":"007","lang":"en". May be empty. */
  bd_text fields;
} bd_row;

/* Gives exactly as many rows as bd_reader_next counted, and fails only when memory runs out. They may point into
 * `chunk`, which needs no alignment. Safe on several threads. */
bd_status bd_parse_chunk(bd_arena *arena, bd_text chunk, const bd_input_options *options, bd_row **rows,
                         int64_t *count);
