/* An output folder, which mirrors the input files. Each finished input has a receipt, and the manifest gathers them.
 * docs/formats.md describes both. */
#pragma once

#include "launch/output/receipt.h"

/* Readers of Parquet folders pass over names that start with an underscore or a dot. */
#define BD_MANIFEST "_manifest.json"
#define BD_FOLDER_IDENTITY ".job"

typedef struct {
  const bd_output *output;
  const bd_source *sources; /* of all shards */
  int count, shard, shards;
  bool limited; /* by --limit, and so never complete */

  bd_source *by_stem; /* under the names that their results get */
  bool *compared;     /* by source: it was read, and has its receipt's rows */
  bool replaces_another_job;
  bd_text earlier_identity;
  bool claimed;
  int claim; /* a shared lock, which keeps jobs with another identity out */
} bd_folder_job;

/* What the receipt, the workshop and, through bd_role_path, the files of one input are named after. */
bd_status bd_folder_target(bd_path path, const bd_output *output, const bd_source *source);

/* The receipt of the results that `source` has in the folder: in the output's format, or else in any other. */
bd_status bd_folder_receipt(bd_arena *arena, const bd_output *output, const bd_source *source, bd_receipt *out);

/* Comes first. Fails unless each source is a file with output names of its own. */
bd_status bd_folder_check_sources(bd_arena *arena, bd_folder_job *folder);

/* The source whose output the input called `name` would have, or NULL. */
const bd_source *bd_source_like(const bd_folder_job *folder, const char *name);

/* Makes the folder this job's until bd_folder_release. Fails if it holds another job's results, unless --overwrite
 * lets this job's replace them one by one, and it has the inputs of them all. */
bd_status bd_folder_begin(bd_arena *arena, bd_folder_job *folder);

/* Brings the manifest up to date, once this job has left its workshops. What remains of another job goes if the folder
 * is complete. If the run `succeeded`, fails unless this shard's results are all there. */
bd_status bd_folder_end(const bd_folder_job *folder, bool succeeded);

/* Accepts a zeroed one. */
void bd_folder_release(bd_folder_job *folder);
