/* What a job may not replace: its inputs, ever, and other files without --overwrite. */
#pragma once

#include "base/file.h"
#include "launch/output/output.h"

/* Makes the checks below know these inputs, under whatever name. */
bd_status bd_guard_inputs(bd_arena *arena, bd_output *output, const bd_source *sources, int count);

/* "-" is standard output. */
bd_status bd_check_not_input(const bd_output *output, const char *path);

/* Fails unless `path` could be written now, and is no input. */
bd_status bd_check_writable(const bd_output *output, const char *path);

/* Fails if `path` exists and the user has not allowed replacing it. */
bd_status bd_may_create(const bd_output *output, const char *path);

typedef bd_status bd_file_check(const bd_output *output, const char *path);

/* Applies `check` to the output file `target`, and to each side file that it may have. */
bd_status bd_check_files(const bd_output *output, const char *target, bd_file_check *check);

/* Fails unless `option` may write `path`. A file that starts with `opening` is an earlier run's, and is replaced
 * without asking. */
bd_status bd_check_report_path(const bd_output *output, const char *option, const char *path, const char *opening);

/* The same for --stats, which may be none of the output's files either. */
bd_status bd_check_stats_path(const bd_output *output, const char *path);
