#pragma once

#include "launch/output/output.h"

/* The identity of the work that lies at the output: a folder's, or that of a file's journal if it has an entry.
 * Empty if there is none, or if it cannot be read. Takes no lock. */
bd_text bd_earlier_identity(bd_arena *arena, const bd_output *output);

/* Empty unless the journal has a finished chunk. */
bd_text bd_identity_of_journal(bd_arena *arena, const char *path);
