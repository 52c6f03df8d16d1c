/* The fields of JSON and Parquet sources. */
#pragma once

#include "launch/input/input.h"
#include "launch/input/scan.h"

/* Chooses them from the first rows, which stay unread. */
bd_status bd_start_json(bd_arena *arena, const bd_input_options *options, bd_scanner *scanner);

/* Opens the scanner's stream, on the columns that are used. */
bd_status bd_start_parquet(bd_arena *arena, const char *path, const bd_input_options *options, bd_scanner *scanner);
