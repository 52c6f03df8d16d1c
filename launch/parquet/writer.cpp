#include "launch/parquet/writer.h"

#include <arrow/array.h>
#include <arrow/array/builder_base.h>
#include <arrow/chunked_array.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <malloc.h>
#include <parquet/arrow/writer.h>

#include <cstring>
#include <optional>
#include <span>

#include "base/file.h"
#include "launch/parquet/module.h"
#include "launch/parquet/read_ahead.h"

namespace bd_parquet {
namespace {

// Whichever comes first. Vectors count as fp32.
struct Limit {
  int64_t bytes, rows;
};
constexpr Limit kGroup = {16 << 20, 64 << 10}, kSlice = {256 << 10, 4 << 10};

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

bd_status cannot_read(const char *path) { return bd_fail(BD_ERR_IO, "cannot read %s: %s", path, std::strerror(errno)); }

File open_file(const char *path) {
  File file(std::fopen(path, "re"), std::fclose);
  if (!file) check(cannot_read(path));
  return file;
}

// A file of JSON objects, one on each line.
class Lines {
 public:
  explicit Lines(const char *path) : path_(path), file_(open_file(path)) {}

  // The result is valid until the next call, and null at the end.
  const bd_json *next() {
    const ssize_t size = getline(&line_.data, &line_.capacity, file_.get());
    if (size < 0 && !std::feof(file_.get())) check(cannot_read(path_));
    if (size < 0) return nullptr;
    line_.size = size;
    number_++;
    const bd_json *row;
    bd_arena_reset(&arena_);
    bd_status status = bd_json_parse_packed(&arena_, {line_.data, line_.size}, &row);
    if (status == BD_OK && row->type != BD_JSON_OBJECT) status = bd_fail(BD_ERR_INPUT, "not a JSON object");
    if (status != BD_OK) check(bd_fail(status, "%s, line %zu: %s", path_, number_, bd_error()));
    return row;
  }

  size_t line_bytes() const { return line_.size; }

 private:
  const char *path_;
  File file_;
  Buffer line_;
  Arena arena_;
  size_t number_ = 0;
};

// The column "embedding", a row group at a time.
class Vectors {
 public:
  Vectors(const bd_parquet_table &table, const char *path)
      : table_(table), path_(path), file_(open_file(path)), offset_(table.vectors_offset) {}

  std::shared_ptr<arrow::DataType> type() const { return arrow::fixed_size_list(element(), table_.width); }

  // The result is valid until the next call. Arrow works out two levels for every value of a slice at once.
  std::shared_ptr<arrow::ChunkedArray> next(int64_t count) {
    bytes_.resize(count * table_.width * bd_dtype_size(table_.dtype));
    check(bd_read_at(fileno(file_.get()), path_, bytes_.data(), bytes_.size(), offset_));
    offset_ += bytes_.size();
    const auto values = arrow::ArrayData::Make(element(), count * table_.width, {nullptr, arrow::Buffer::Wrap(bytes_)});
    const arrow::FixedSizeListArray whole(type(), count, arrow::MakeArray(values));
    const int64_t step = bd_ceil_div(kSlice.bytes, table_.width * sizeof(float));
    arrow::ArrayVector slices;
    for (int64_t row = 0; row < count; row += step) slices.push_back(whole.Slice(row, step));
    return std::make_shared<arrow::ChunkedArray>(std::move(slices));
  }

 private:
  std::shared_ptr<arrow::DataType> element() const {
    return table_.dtype == BD_F16 ? arrow::float16() : arrow::float32();
  }

  const bd_parquet_table &table_;
  const char *path_;
  File file_;
  int64_t offset_;
  std::vector<uint8_t> bytes_;
};

std::unique_ptr<parquet::arrow::FileWriter> start_file(std::shared_ptr<arrow::io::OutputStream> sink,
                                                       const arrow::Schema &schema) {
  // Vectors gain nothing from compression, dictionaries or statistics. A page index would pile up in memory.
  const std::string vectors = "embedding.list.element";
  parquet::WriterProperties::Builder pages;
  if (arrow::util::Codec::IsAvailable(arrow::Compression::SNAPPY)) pages.compression(arrow::Compression::SNAPPY);
  pages.compression(vectors, arrow::Compression::UNCOMPRESSED)->disable_dictionary(vectors);
  pages.disable_statistics(vectors)->disable_write_page_index()->memory_pool(pool());
  return take(parquet::arrow::FileWriter::Open(schema, pool(), std::move(sink), pages.build(),
                                               parquet::ArrowWriterProperties::Builder().store_schema()->build()));
}

// The footer's small records settle among the pages' freed buffers, so the heap would grow with each row group.
void return_freed_memory() { malloc_trim(0); }

// Vectors go straight to the file, so a batch is a whole row group.
void write_with_vectors(parquet::arrow::FileWriter &file, ReadAhead &groups, Vectors &vectors) {
  while (const Batch group = groups.next()) {
    check(file.NewRowGroup());
    for (const auto &column : group->columns()) check(file.WriteColumnChunk(*column));
    check(file.WriteColumnChunk(vectors.next(group->num_rows())));
    return_freed_memory();
  }
}

// Other rows are slow both to parse and to encode, so the two overlap slice by slice, and Arrow holds a group's pages.
void write_slices(parquet::arrow::FileWriter &file, ReadAhead &slices) {
  for (int64_t bytes = 0, rows = 0; const Batch slice = slices.next();) {
    if (bytes + bytes_of(slice) > kGroup.bytes || rows + slice->num_rows() > kGroup.rows) {
      bytes = rows = 0;
      return_freed_memory();
    }
    if (!rows) check(file.NewBufferedRowGroup());
    check(file.WriteRecordBatch(*slice));
    bytes += bytes_of(slice);
    rows += slice->num_rows();
  }
}

}  // namespace

Writer::Writer(const bd_parquet_table &table) : table_(table) {
  Arena arena;
  const bd_json *example;
  check(bd_json_parse(&arena, {table.example, std::strlen(table.example)}, &example));
  for (const bd_parquet_part &part : std::span(table.parts, table.part_count)) {
    Lines lines(part.lines_path);
    while (const bd_json *row = lines.next()) shape_.observe_row(*row, *example);
  }
  shape_.observe_row(*example, *example);
  columns_ = shape_.settle_columns();
}

void Writer::write(const bd_parquet_part &part) const {
  const auto builder = take(arrow::MakeBuilder(arrow::struct_(columns_), pool()));
  arrow::FieldVector columns = columns_;
  std::optional<Vectors> vectors;
  if (table_.width) columns.push_back(arrow::field("embedding", vectors.emplace(table_, part.vectors_path).type()));
  Lines lines(part.lines_path);
  ReadAhead batches(vectors ? 1 : 4, [&, limit = vectors ? kGroup : kSlice]() -> Batch {
    for (int64_t bytes = 0; bytes < limit.bytes && builder->length() < limit.rows;) {
      const bd_json *row = lines.next();
      if (!row) break;
      shape_.append(*builder, row);
      bytes += lines.line_bytes() + table_.width * sizeof(float);
    }
    return builder->length() ? take(arrow::RecordBatch::FromStructArray(take(builder->Finish()), pool())) : nullptr;
  });
  const auto sink = take(arrow::io::FileOutputStream::Open(part.path));
  const auto file = start_file(sink, arrow::Schema(columns));
  vectors ? write_with_vectors(*file, batches, *vectors) : write_slices(*file, batches);
  check(file->Close());
  check(bd_sync_written(sink->file_descriptor(), part.path, take(sink->Tell())));
  check(sink->Close());
}

}  // namespace bd_parquet
