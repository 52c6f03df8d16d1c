/* The command line. */
#pragma once

#include <stdio.h>

#include "launch/input/input.h"

typedef enum {
  BD_EMBED,
  BD_FILL_MASK,
  BD_CLASSIFY,
  BD_RERANK,
  BD_TAG,
  BD_ANSWER,
  BD_TOKENIZE,
  BD_JOB_COUNT,
  BD_PLAN = BD_JOB_COUNT,
  BD_BENCH,
  BD_DOCTOR,
  BD_NO_COMMAND
} bd_command;

typedef struct {
  const char **items;
  int count;
} bd_list;

typedef enum { BD_UNSET, BD_YES, BD_NO } bd_answer;

/* What was not given is 0 or NULL. A choice among words is kept as its word. */
typedef struct {
  bd_command command;
  bool help, version;

  const char *model, *device, *dtype, *task;
  int64_t tp, threads, max_batch_tokens, max_length;

  const char *pooling, *prompt, *prompt_name, *activation;
  bool sparse;
  bd_answer normalize;
  int64_t dimensions, window, stride, top_k;

  bd_list inputs, texts, pairs; /* as many pairs as texts, or none */
  bd_input_options input;
  const char *output, *format, *output_dtype, *on_error, *shard, *stats;
  int64_t limit, part_rows, timeout;
  bool overwrite, quiet;

  int64_t ranks, seconds;
  const char *shapes;
} bd_options;

/* The result points into `argv` and `arena`. */
bd_status bd_parse_options(bd_arena *arena, int argc, char **argv, bd_options *out);

void bd_print_help(FILE *file, bd_command command);

const char *bd_command_name(bd_command command);

/* The job with this name, or BD_EMBED for none. */
bd_command bd_job_named(const char *name);

bool bd_reads_pairs(const bd_options *options);

/* Whether a choice was given as `word`. */
bool bd_chose(const char *choice, const char *word);
