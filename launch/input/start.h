/* Opens a source and works out how to read it. */
#pragma once

#include "launch/input/input.h"
#include "launch/input/scan.h"

/* Leaves `scanner` before the first row, with its layout in `arena`. The caller closes `stream`, also on failure. */
bd_status bd_start_source(bd_arena *arena, const bd_source *source, const bd_input_options *options,
                          bd_input_stream *stream, bd_scanner *scanner);
