/* The numerics that a job runs in, and an 8-bit job's verdict on itself. */
#pragma once

#include "launch/job/job.h"

/* Collective, once the back end is open. Loads the model: under --dtype auto, in the numerics that earlier work on the
 * output began in, if this job continues it. */
bd_status bd_job_start_model(bd_job *job, bd_session *session);

/* Collective, after the run. Sums up the replicas' samples, and fails if they show that 8 bits were too few. */
bd_status bd_job_judge_sample(bd_job *job);
