/* Where results go, and in what form. */
#pragma once

#include "base/dtype.h"
#include "base/file.h"
#include "launch/options.h"

typedef enum { BD_NPY, BD_JSONL, BD_PARQUET } bd_format;

typedef struct {
  enum { BD_TO_FILE, BD_TO_FOLDER, BD_TO_STREAM } kind; /* a stream is standard output, a pipe or a device */
  const char *path;
  bd_format format;
  bool overwrite;
  int64_t part_rows; /* input rows in one file */

  /* Of vectors that are stored as numbers, not text; the width is 0 if there are none. */
  bd_dtype dtype;
  int64_t width;

  /* A JSON object of scalars: all that changes results. Work is continued only by a job with the same one. */
  const char *identity;
  const char *example; /* a record with the task's own members, which fixes their types in Parquet */
  uint64_t identity_hash;
  bool reads_whole_rows; /* which 0.2.0 cut, so that its results for those are wrong */

  const bd_input_options *input_options;
  struct bd_file_id *inputs; /* see guard.h */
  int input_count;
  bd_status (*check_stop)(void); /* fails once long checks of earlier work should give up */
} bd_output;

typedef struct {
  int64_t rows, tokens, truncated, blank, skipped;
} bd_counts;

void bd_counts_add(bd_counts *total, const bd_counts *more);

static inline bool bd_all_skipped(const bd_counts *counts) { return counts->rows && counts->skipped == counts->rows; }

/* "rows":3,"tokens":17,... */
void bd_counts_append(bd_buffer *json, const bd_counts *counts);

/* Results are three runs of bytes. Lines are JSON, one for each record; they leave out what is in the vectors. */
enum { BD_LINES, BD_VECTORS, BD_ERRORS, BD_STREAMS };

/* The last member of a record whose row was cut. */
#define BD_TRUNCATED_MEMBER ",\"truncated\":true"

#define BD_CUT_BY_0_2 "0.2.0 cut long rows that are now read whole"

/* What a chunk, or a whole file, comes to. A row gives one record, or one for each window, or none if skipped. */
typedef struct {
  bd_counts counts;
  int64_t records;
  int64_t bytes[BD_STREAMS];
  bool informative_lines; /* some line holds more than its row number */
} bd_yield;

static inline int64_t bd_yield_bytes(const bd_yield *yield) {
  return yield->bytes[BD_LINES] + yield->bytes[BD_VECTORS] + yield->bytes[BD_ERRORS];
}

/* Fills in the members up to the dtype. Touches no file. */
bd_status bd_output_choose(bd_arena *arena, const bd_options *options, bool launched, bd_output *out);

/* Finds what can be known to fail before the model loads. */
bd_status bd_output_check(const bd_output *output);

/* An output file, and those that lie beside it. */
typedef enum { BD_MAIN_FILE, BD_IDS_FILE, BD_ERRORS_FILE, BD_ROLES } bd_role;

/* Readers of a folder pass over names that start with an underscore or a dot. What a result's `name` needs before it.
 */
const char *bd_visible_prefix(const char *name);

/* Empty if this kind of output has no such file. */
bd_status bd_role_path(bd_path path, const bd_output *output, const char *main_file, bd_role role);

/* "npy" */
const char *bd_format_name(bd_format format);

/* It does not depend on the order of the settings. */
bd_status bd_hash_identity(const char *identity, uint64_t *hash);

/* Fails with the first setting that differs. */
bd_status bd_same_identity(bd_text stored, const char *identity);
