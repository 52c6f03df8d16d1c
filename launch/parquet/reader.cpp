#include "launch/parquet/reader.h"

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/chunked_array.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>

#include "launch/parquet/module.h"

namespace bd_parquet {
namespace {

// A batch aims at kBatchBytes, judging by the batch before. kBatchRows bounds it when rows suddenly grow.
constexpr int64_t kBatchBytes = 64 << 10, kBatchRows = 256, kBatchesAhead = 256, kColumnBufferBytes = 64 << 10;

// Arrow has one message for a file that is cut off and for one of another kind.
void check_ends(arrow::io::RandomAccessFile &file, const char *path) {
  const auto four_bytes = [&](int64_t offset) { return take(file.ReadAt(offset, 4))->ToString(); };
  const int64_t size = take(file.GetSize()), shortest = 12;
  const std::string first = four_bytes(0);
  const char *fault = nullptr;
  if (size == 0)
    fault = "is empty, which no Parquet file is";
  else if (first == "PARE")
    fault = "is an encrypted Parquet file, which is not supported";
  else if (first != "PAR1")
    fault = "is not a Parquet file: it does not start with PAR1";
  else if (size < shortest || four_bytes(size - 4) != "PAR1")
    fault = "is cut off or still being written: it has no Parquet footer";
  if (fault) check(bd_fail(BD_ERR_INPUT, "%s %s", path, fault));
}

// Without the writer's note of its in-memory layouts, Arrow gives dictionaries, views, and large or fixed-size lists
// and strings in their one plain form. It has no option for that.
void forget_layouts(const parquet::FileMetaData &footer) {
  const auto notes = std::const_pointer_cast<arrow::KeyValueMetadata>(footer.key_value_metadata());
  while (notes && notes->Contains("ARROW:schema")) check(notes->Delete("ARROW:schema"));
}

}  // namespace

Reader::Reader(const char *path) : path_(path) {
  const auto source = take(arrow::io::ReadableFile::Open(path_, pool()));
  check_ends(*source, path);

  parquet::ReaderProperties pages(pool());
  pages.enable_buffered_stream();  // a page at a time, not a row group
  pages.set_buffer_size(kColumnBufferBytes);
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties values;
  values.set_pre_buffer(false);
  values.set_arrow_extensions_enabled(true);
  values.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);  // nanoseconds wrap around in the year 2262

  parquet::arrow::FileReaderBuilder builder;
  check(builder.Open(source, pages));
  const auto footer = builder.raw_reader()->metadata();
  forget_layouts(*footer);
  for (int i = 0; i < footer->num_row_groups(); i++) rows_ += footer->RowGroup(i)->num_rows();
  file_ = take(builder.memory_pool(pool())->properties(values)->Build());
  check(file_->GetSchema(&schema_));
}

const char *Reader::column(int index) const {
  return index >= 0 && index < schema_->num_fields() ? schema_->field(index)->name().c_str() : nullptr;
}

bool Reader::holds_text(int index) const { return arrow::is_base_binary_like(schema_->field(index)->type()->id()); }

void Reader::select(const int *columns, int count) {
  if (batches_) check(bd_fail(BD_ERR_USAGE, "columns of %s are selected after it was read", path()));
  fields_.clear();
  columns_.clear();
  print_row_ = {};
  for (int i = 0; i < count; i++) {
    if (!column(columns[i])) check(bd_fail(BD_ERR_USAGE, "%s has no column %d", path(), columns[i]));
    const auto &field = fields_.emplace_back(schema_->field(columns[i]));
    if (!printer_for(*field->type()))
      check(bd_fail(BD_ERR_INPUT, "%s: column \"%s\" has the type %s, which is not supported", path(),
                    field->name().c_str(), field->type()->ToString().c_str()));
    check(file_->GetColumn(columns[i], &columns_.emplace_back()));
  }
  print_row_ = printer_for(fields_);
}

std::shared_ptr<arrow::Array> Reader::next_values(size_t selected, int64_t rows) {
  std::shared_ptr<arrow::ChunkedArray> values;
  arrow::Status status = columns_[selected]->NextBatch(rows, &values);
  if (status.ok()) status = values->length() == rows ? values->Validate() : arrow::Status::Invalid("it ends early");
  if (!status.ok())
    check(status.WithMessage("column \"", fields_[selected]->name(), "\" is damaged at or after row ",
                             rows_decoded_ + 1, ": ", status.message()));
  return values->num_chunks() == 1 ? values->chunk(0) : take(arrow::Concatenate(values->chunks(), pool()));
}

Batch Reader::decode_batch() {
  const int64_t rows = bd_min(batch_rows_, rows_ - rows_decoded_);
  if (rows <= 0) return nullptr;
  arrow::ArrayVector values;
  for (size_t i = 0; i < columns_.size(); i++) values.push_back(next_values(i, rows));
  Batch batch = arrow::RecordBatch::Make(arrow::schema(fields_), rows, std::move(values));
  batch_rows_ = bd_min(bd_min(2 * rows, kBatchRows), bd_ceil_div(rows * kBatchBytes, bytes_of(batch) + 1));
  rows_decoded_ += rows;
  return batch;
}

double Reader::read(bd_buffer *lines) {
  if (!print_row_) check(bd_fail(BD_ERR_USAGE, "%s is read before its columns are selected", path()));
  if (!batches_) batches_.emplace(kBatchesAhead, [this] { return decode_batch(); });
  const Batch batch = batches_->next();
  if (!batch) return 1;
  const arrow::ArrayVector &columns = batch->columns();
  for (int64_t row = 0; row < batch->num_rows(); row++) {
    print_row_(lines, columns, row);
    append(lines, "\n");
  }
  check(bd_buffer_status(lines));
  rows_given_ += batch->num_rows();
  return static_cast<double>(rows_given_) / rows_;
}

}  // namespace bd_parquet
