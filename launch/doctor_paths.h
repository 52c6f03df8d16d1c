/* doctor's part on a GPU's paths. */
#pragma once

#include "model/session.h"

typedef struct {
  bool plain_is_faulty;
  bd_path_set usable; /* on all ranks: those that are offered, allowed, and not faulty */
} bd_path_findings;

/* Collective, on a GPU. Qualifies the paths afresh for --model, or else for a tiny model, and prints rank 0's verdict.
 * Leaves the back end on the forced paths. */
bd_status bd_doctor_paths(bd_session *session, bd_path_findings *out);
