// JSON lines and their vectors as a Parquet file.
#pragma once

#include "launch/parquet/parquet.h"

namespace bd_parquet {

void write(const char *path, const bd_parquet_rows &rows);

}  // namespace bd_parquet
