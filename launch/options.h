/* The command line. */
#pragma once

#include <stdio.h>

#include "launch/input/input.h"
#include "model/cost.h"

/* A job's command is its task. */
typedef int bd_command;
enum { BD_PLAN = BD_TASKS, BD_BENCH, BD_DOCTOR, BD_NO_COMMAND };

typedef struct {
  const char **items;
  int count;
} bd_list;

/* What was not given is 0 or NULL. A choice among words is kept as its word. */
typedef struct {
  bd_command command;
  bool help, version;

  bd_model_options model;

  bd_list inputs, texts, pairs; /* as many pairs as texts, or none */
  bd_list text_fields;
  bd_input_options input;
  const char *output, *format, *output_dtype, *on_error, *shard, *stats;
  int64_t limit, part_rows, timeout;
  bool overwrite, quiet;

  const char *task, *hardware, *dot;
  int64_t ranks, ranks_per_host;

  const char *shapes, *meshes, *scaling, *as_rank_of, *json, *html, *trace;
  double seconds;
} bd_options;

/* The result points into `argv` and `arena`. */
bd_status bd_parse_options(bd_arena *arena, int argc, char **argv, bd_options *out);

void bd_print_help(FILE *file, bd_command command);

const char *bd_command_name(bd_command command);

/* Reads "16x128" or the like from a list with commas, and moves to the next item, or to NULL after the last.
 * False unless the item has `count` numbers from 1 to `largest`. */
bool bd_take_product(const char **list, int64_t *factors, int count, int64_t largest);

enum { BD_MOST_SHAPES = 32 };

/* The value of --shapes. */
bd_status bd_parse_shapes(const char *list, bd_batch_shape shapes[BD_MOST_SHAPES], int *count);
