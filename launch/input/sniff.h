/* What a source's first bytes say about it. */
#pragma once

#include "launch/input/input.h"
#include "launch/input/scan.h"

/* Sets the scanner's line break and, for JSON, its state. Chooses `*format` if it is NULL. Refuses a binary file, and
 * what would pass for plain text only by mistake. */
bd_status bd_sniff(bd_arena *arena, const bd_input_options *options, bd_scanner *scanner,
                   const bd_input_format **format);
