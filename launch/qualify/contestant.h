/* A seeded model of the workload's sizes, loaded on one back end. */
#pragma once

#include "launch/qualify/batches.h"

/* A row's result is its mean and then its last token. The means cover every token, and the last tokens, which lie all
 * over the tiles, show what a mean would hide. */
enum { BD_VECTORS_IN_A_ROW = 2 };

typedef struct {
  bd_session session;
  bd_model model;
} bd_contestant;

/* Replaces whatever it held. With no `choice`, it runs on the CPU in fp32. */
bd_status bd_contestant_load(bd_contestant *c, const bd_path_workload *workload, const bd_path_choice *choice);

/* Accepts a zeroed one, and leaves one. */
void bd_contestant_free(bd_contestant *c);

/* Runs `count` batches, of each variant in turn, as a job would: full ones queue ahead, and single rows do not.
 * Appends their vectors to `out`, which may be NULL. */
bd_status bd_contestant_run(bd_contestant *c, const bd_sequences variants[BD_VARIANTS], int count, bd_buffer *out);

/* The mean time of a batch in such a run, by the card's clock. */
bd_status bd_contestant_time(bd_contestant *c, const bd_sequences variants[BD_VARIANTS], int count, double *seconds);
