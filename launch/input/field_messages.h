/* What the user is told of a source's fields. */
#pragma once

#include "launch/input/fields.h"

/* Adds the fields that exist to the last error, and fails. */
bd_status bd_list_fields(bd_seen_fields seen);

/* One notice of the fields that were taken unasked, and of those left behind. */
bd_status bd_announce_fields(bd_arena *arena, const bd_input_options *options, bd_seen_fields seen,
                             const bd_row_layout *layout);
