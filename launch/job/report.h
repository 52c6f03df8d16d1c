/* What a job tells its user: progress, the closing line, and --stats. */
#pragma once

#include "launch/job/message.h"

/* From a leader's main thread, as often as it likes. Rank 0 shows the progress, and other stations tell it theirs. */
void bd_report_progress(const bd_job *job);

/* Collective, after a complete job. */
bd_status bd_report_success(bd_job *job, double run_seconds);

/* While `job` is not NULL, this leader's notices go to rank 0. */
void bd_forward_notices(const bd_job *job);

/* Sends this station's progress to rank 0 now. */
void bd_report_to_rank_0(const bd_job *job);
