/* An output folder, which mirrors the input files. Each finished input has a receipt, and the manifest gathers them.
 * docs/formats.md describes both. */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "launch/output/output.h"

#define BD_RECEIPT_ENDING ".receipt"

/* The output file of one input. */
bd_status bd_folder_target(bd_path path, const bd_output *output, const bd_source *source);

/* Fails unless each source is a file with an output name of its own. */
bd_status bd_folder_check_sources(const bd_output *output, const bd_source *sources, int count);

/* Makes the folder this job's: fails if it holds another job's results, or with --overwrite removes them. */
bd_status bd_folder_begin(const bd_output *output, const bd_source *sources, int count);

/* Fails unless this host sees the folder that bd_folder_begin made. */
bd_status bd_folder_check_visible(const bd_output *output);

/* Rewrites the manifest from the receipts, those of other shards too. It is complete if all `sources` have one. */
bd_status bd_folder_end(const bd_output *output, const bd_source *sources, int count);

bd_status bd_receipt_path(bd_path path, const char *target);

/* `parts` is the content of a JSON array. */
bd_status bd_receipt_write(const char *path, const bd_source *source, uint64_t hash, const bd_counts *counts,
                           const char *parts);

bd_status bd_receipt_read(bd_arena *arena, const char *path, const bd_json **receipt);

/* Removes the receipt and the files that it lists. */
bd_status bd_receipt_revoke(const char *path, const bd_json *receipt);

/* Tells whether `target` is finished, and then gives its counts. If its input has changed, fails or, with --overwrite,
 * removes it. If some of its files are gone, removes the rest. */
bd_status bd_receipt_check(const bd_output *output, const char *target, const bd_source *source,
                           const bd_input_options *options, bool *finished, bd_counts *counts);
