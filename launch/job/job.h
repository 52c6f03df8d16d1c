/* A job: rows in, results out in input order.
 *
 * A station reads input and writes output. It hands chunks to any worker that asks, and puts their results in order.
 * With one output there is one station, on rank 0; with a folder, each replica's leader has one, and takes files from
 * a common list. Workers are threads of a replica's leader. Each fetches a chunk, from its own station while that has
 * any, then tokenises it, passes it to the compute thread, and returns the formatted results. */
#pragma once

#include <stdatomic.h>

#include "launch/options.h"
#include "launch/output/folder.h"
#include "model/sample.h"

typedef enum { BD_READ, BD_TOKENIZE_STAGE, BD_COMPUTE, BD_COMMUNICATE, BD_WAIT, BD_WRITE, BD_STAGES } bd_stage;

typedef struct {
  const bd_session *session;
  const bd_options *options;
  bd_arena arena;
  bd_model model;
  bd_output output;
  bd_folder_job folder; /* on rank 0 */
  bd_path token;        /* a file in the folder that only this run has made */

  bd_source *sources; /* on ranks that have a station */
  int source_count;
  int shard, shards;
  int64_t input_bytes; /* of this shard; negative if unknown */

  int station_count, workers_per_replica;
  int64_t chunk_bytes, chunk_rows;
  bd_group requests, replies; /* the replicas' leaders, twice */
  struct bd_station *station; /* this rank's, or NULL */

  bool names_numerics; /* in its identity, since its dtype alone would mean others */
  bd_sample sample;    /* the compute thread's */

  double started, run_started;
  _Atomic int64_t nanoseconds[BD_STAGES]; /* summed over this rank's threads */
} bd_job;

/* Adds the time since `*since` to a stage, and restarts that clock. */
void bd_job_spent(bd_job *job, bd_stage stage, double *since);

/* From now on, this signal makes a job finish the chunks in hand and stop. */
void bd_job_stop_on(int signal_number);
bool bd_job_asked_to_stop(void);

/* Collective, once the model is loaded. Gives the output the settings that change results, and its vectors' width. */
bd_status bd_job_settle_identity(bd_job *job);

/* Collective over a replica. Runs this rank's part in the job until there is no more work for it. */
void bd_job_work(bd_job *job);
