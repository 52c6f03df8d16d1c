/* A hidden file beside each output of a folder, written last, that says which job made it from which input. */
#pragma once

#include "base/json.h"
#include "launch/output/guard.h"

#define BD_RECEIPT_ENDING ".receipt"

typedef struct {
  const char *path;
  bd_text text;
  const bd_json *json; /* NULL if there is no such file */
  const char *input;
  bool is_this_jobs;
  bd_counts counts;
} bd_receipt;

/* The members of a part that give a file's name and size. */
typedef struct {
  const char *name, *bytes;
} bd_role_key;
extern const bd_role_key bd_part_file_keys[BD_ROLES];

bd_status bd_receipt_path(bd_path path, const char *target);

/* What tells, without reading it, that an input is the same file and as it was. Take it before reading. */
typedef struct {
  char text[112];
} bd_stamp;

bd_stamp bd_stamp_source(const bd_source *source);

/* `parts` is the content of a JSON array. */
bd_status bd_receipt_write(const bd_output *output, const char *path, const bd_source *source, const bd_stamp *stamp,
                           uint64_t hash, const bd_counts *counts, const char *parts);

bd_status bd_receipt_read(bd_arena *arena, const bd_output *output, const char *path, bd_receipt *out);

typedef struct {
  bd_path path;
  int64_t bytes;
  bool is_main;
} bd_listed_file;

/* Whether it is there, with that size. Any other file of its name may be the user's own. */
bool bd_is_as_listed(const bd_listed_file *file);

/* Applies `action` to each file that the receipt lists, until one fails. */
typedef bd_status bd_listed_action(const bd_listed_file *file, void *context);
bd_status bd_receipt_visit(const bd_receipt *receipt, bd_listed_action *action, void *context);

/* Like bd_may_create, but what `replaced` lists may go. */
bd_status bd_receipt_may_create(const bd_receipt *replaced, const bd_output *output, const char *path);

/* With `from_any_host` the inode does not count, since some file systems number files anew on each. */
bool bd_receipt_has_stamp(const bd_receipt *receipt, const bd_stamp *stamp, bool from_any_host);

/* After its rows were found unchanged, spares the next run from reading them. */
bd_status bd_receipt_restamp(const bd_receipt *receipt, const bd_stamp *stamp);

/* Reads `source`, and fails with BD_ERR_USAGE unless the receipt is for its first `most_rows`. */
bd_status bd_receipt_check_rows(const bd_receipt *receipt, const bd_output *output, const bd_source *source,
                                int64_t most_rows);

/* Fails with BD_ERR_USAGE unless all its files are whole. */
bd_status bd_receipt_check_files(const bd_receipt *receipt, const bd_output *output);

/* Tells whether the receipt stands for the first `most_rows` of `source`, with all its files whole. If not, they are
 * to be replaced, and it fails where that needs --overwrite. */
bd_status bd_receipt_check(const bd_receipt *receipt, const bd_output *output, const bd_source *source,
                           const bd_stamp *stamp, int64_t most_rows, bool *finished);
