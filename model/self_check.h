/* Every run on a GPU compares a few of its first rows with the CPU's, in fp32, before it gives any result. */
#pragma once

#include "model/model.h"

/* Local, on a replica's leader, with the results of the batch in model->self_check. Fails if they differ, and otherwise
 * clears the check. Rows that are not finite are errors of their own, and leave it to the next batch. */
bd_status bd_check_against_cpu(bd_model *model, const bd_results *results);
