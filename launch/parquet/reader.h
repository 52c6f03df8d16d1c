// A Parquet file as JSON lines. parquet.h describes the calls.
#pragma once

#include <parquet/arrow/reader.h>

#include <optional>

#include "launch/parquet/read_ahead.h"
#include "launch/parquet/to_json.h"

namespace bd_parquet {

class Reader {
 public:
  explicit Reader(const char *path);
  const char *path() const { return path_.c_str(); }
  const char *column(int index) const;
  bool holds_text(int index) const;
  void select(const int *columns, int count);
  // Returns the share of the rows given so far.
  double read(bd_buffer *lines);

 private:
  std::shared_ptr<arrow::Array> next_values(size_t selected, int64_t rows);
  Batch decode_batch();

  std::string path_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::shared_ptr<arrow::Schema> schema_;
  arrow::FieldVector fields_;  // those selected
  std::vector<std::unique_ptr<parquet::arrow::ColumnReader>> columns_;
  RowPrinter print_row_;
  int64_t rows_ = 0, rows_given_ = 0;
  int64_t rows_decoded_ = 0, batch_rows_ = 1;  // the decoding thread's
  std::optional<ReadAhead> batches_;           // It comes last, so that its thread ends first.
};

}  // namespace bd_parquet
