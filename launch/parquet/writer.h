// JSON lines and their vectors as Parquet files.
#pragma once

#include "launch/parquet/from_json.h"
#include "launch/parquet/parquet.h"

namespace bd_parquet {

class Writer {
 public:
  // Reads the lines of all parts, to settle their columns.
  explicit Writer(const bd_parquet_table &table);

  void write(const bd_parquet_part &part) const;

 private:
  const bd_parquet_table &table_;
  Shape shape_;
  arrow::FieldVector columns_;  // of the lines
};

}  // namespace bd_parquet
