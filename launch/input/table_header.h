/* The fields of a table. */
#pragma once

#include "launch/input/input.h"
#include "launch/input/scan.h"

/* Steps over titles and the header, and sets the layout. A row is dropped as a header only on evidence. */
bd_status bd_start_table(bd_arena *arena, const bd_input_options *options, const bd_input_format *format,
                         bd_scanner *scanner);
