/* What a rank and its child process, bert_dist_qualify, say to each other. Both come from one build.
 * The rank sends a workload, and gets the plain path's report. Then it sends contests, and gets a report for each. */
#pragma once

#include "checkpoint/config.h"
#include "kernels/paths.h"

#define BD_QUALIFIER "bert_dist_qualify"

/* The child's end of their socket. Libraries may write to standard output. */
enum { BD_QUALIFIER_SOCKET = 3 };

/* One rank's share of a model with these sizes, and with seeded weights. */
typedef struct {
  bd_config config; /* its pointers mean nothing to the child, except that local_layers may be NULL */
  char numerics[16];
  int tp, max_length;
  int64_t batch_tokens;
  int gpu, threads;
} bd_path_workload;

typedef struct {
  bd_path_choice incumbent, candidate;
} bd_path_contest;

typedef enum { BD_UNTRIED, BD_RIGHT, BD_WRONG, BD_FAILED, BD_HUNG } bd_path_outcome;

enum { BD_FULL_BATCH, BD_ONE_ROW, BD_TIMED_SIZES };

typedef struct {
  bd_path_outcome outcome;
  bool lacked_memory;
  double error;                   /* the worst relative distance: from the plain path or, for that one, the CPU */
  double seconds[BD_TIMED_SIZES]; /* for a batch */
  double speedup[BD_TIMED_SIZES]; /* over the incumbent, with which it took turns */
  char cause[200];                /* unless it is right */
} bd_path_report;

typedef struct {
  bd_path_report report;
  bd_algorithm_table algorithms; /* the candidate's, after any timing */
} bd_path_reply;
