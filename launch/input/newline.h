/* Whether a source's lines end with LF or, as old Mac programs write them, with CR. */
#pragma once

#include "launch/input/scan.h"

/* Sets the scanner's line break. `format` is NULL if it is not known yet, and `stated` if an option gave it. */
bd_status bd_find_newline(bd_scanner *scanner, const bd_input_format *format, bool stated);
