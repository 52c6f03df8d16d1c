#include "launch/parquet/writer.h"

#include <arrow/array.h>
#include <arrow/array/builder_base.h>
#include <arrow/buffer_builder.h>
#include <arrow/io/file.h>
#include <parquet/arrow/writer.h>

#include <cstring>

#include "base/file.h"
#include "launch/parquet/from_json.h"
#include "launch/parquet/module.h"

namespace bd_parquet {
namespace {

// A row group ends at whichever comes first. The bytes are those of its lines, and of its vectors as fp32:
// Arrow's working memory goes by the number of values.
constexpr size_t kGroupBytes = 16 << 20, kGroupRows = 64 << 10;

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

bd_status cannot_read(const char *path) { return bd_fail(BD_ERR_IO, "cannot read %s: %s", path, std::strerror(errno)); }

File open_file(const char *path) {
  File file(std::fopen(path, "re"), std::fclose);
  if (!file) check(cannot_read(path));
  return file;
}

// Calls `visit` with each line's object and its size in bytes.
template <class Visit>
void each_row(const char *path, Visit visit) {
  const File file = open_file(path);
  Buffer line;
  Arena arena;
  ssize_t size;
  for (size_t number = 1; (size = getline(&line.data, &line.capacity, file.get())) >= 0; number++) {
    const bd_json *row;
    bd_arena_reset(&arena);
    bd_status status = bd_json_parse(&arena, {line.data, static_cast<size_t>(size)}, &row);
    if (status == BD_OK && row->type != BD_JSON_OBJECT) status = bd_fail(BD_ERR_INPUT, "not a JSON object");
    if (status != BD_OK) check(bd_fail(status, "%s, line %zu: %s", path, number, bd_error()));
    visit(*row, size);
  }
  if (!std::feof(file.get())) check(cannot_read(path));
}

bool skipped(const bd_json &row) {
  const bd_json *error = bd_json_member(&row, "error");
  return error && error->type == BD_JSON_STRING;
}

// The column "embedding", a row group at a time.
class Vectors {
 public:
  // Older versions of pyarrow cannot read a fixed-size list that has nulls.
  Vectors(const bd_parquet_rows &rows, bool has_nulls)
      : rows_(rows), file_(open_file(rows.vectors_path)), offset_(rows.vectors_offset) {
    const auto element = rows.dtype == BD_F16 ? arrow::float16() : arrow::float32();
    type_ = has_nulls ? arrow::list(element) : arrow::fixed_size_list(element, rows.width);
  }

  const std::shared_ptr<arrow::DataType> &type() const { return type_; }

  // The result is valid until the next call.
  std::shared_ptr<arrow::Array> next(const std::vector<bool> &present) {
    const int64_t count = present.size();
    bytes_.resize(count * row_bytes());
    check(bd_read_at(fileno(file_.get()), rows_.vectors_path, bytes_.data(), bytes_.size(), offset_));
    offset_ += bytes_.size();
    const auto values = arrow::MakeArray(
        arrow::ArrayData::Make(type_->field(0)->type(), count * rows_.width, {nullptr, arrow::Buffer::Wrap(bytes_)}));
    if (type_->id() == arrow::Type::FIXED_SIZE_LIST)
      return std::make_shared<arrow::FixedSizeListArray>(type_, count, values);

    // A null list must be empty, so the other rows close up.
    arrow::TypedBufferBuilder<bool> valid(pool());
    std::vector<int32_t> offsets = {0};
    for (int64_t row = 0, kept = 0; row < count; row++) {
      if (present[row]) std::memmove(&bytes_[kept++ * row_bytes()], &bytes_[row * row_bytes()], row_bytes());
      offsets.push_back(kept * rows_.width);
      check(valid.Append(present[row]));
    }
    return std::make_shared<arrow::ListArray>(type_, count, arrow::Buffer::FromVector(std::move(offsets)), values,
                                              take(valid.Finish()));
  }

 private:
  size_t row_bytes() const { return rows_.width * bd_dtype_size(rows_.dtype); }

  const bd_parquet_rows &rows_;
  File file_;
  int64_t offset_;
  std::shared_ptr<arrow::DataType> type_;
  std::vector<uint8_t> bytes_;
};

std::unique_ptr<parquet::arrow::FileWriter> start_file(std::shared_ptr<arrow::io::OutputStream> sink,
                                                       const arrow::FieldVector &columns) {
  // Vectors gain nothing from compression, dictionaries or statistics. A page index would pile up in memory.
  const std::string vectors = "embedding.list.element";
  parquet::WriterProperties::Builder pages;
  if (arrow::util::Codec::IsAvailable(arrow::Compression::SNAPPY)) pages.compression(arrow::Compression::SNAPPY);
  pages.compression(vectors, arrow::Compression::UNCOMPRESSED)->disable_dictionary(vectors);
  pages.disable_statistics(vectors)->disable_write_page_index()->memory_pool(pool());
  return take(parquet::arrow::FileWriter::Open(arrow::Schema(columns), pool(), std::move(sink), pages.build(),
                                               parquet::ArrowWriterProperties::Builder().store_schema()->build()));
}

}  // namespace

void write(const char *path, const bd_parquet_rows &rows) {
  Shape shape;
  bool any_rows = false, any_skipped = false;
  each_row(rows.lines_path, [&](const bd_json &row, size_t) {
    shape.observe(row);
    any_rows = true;
    any_skipped |= skipped(row);
  });
  arrow::FieldVector columns = shape.settle_columns();
  if (!any_rows) columns.push_back(arrow::field("row", arrow::int64()));
  const auto builder = take(arrow::MakeBuilder(arrow::struct_(columns), pool()));

  std::optional<Vectors> vectors;
  if (rows.vectors_path) {
    if (arrow::Schema(columns).GetFieldByName("embedding"))
      check(bd_fail(BD_ERR_USAGE, "cannot write %s: a kept field has the vectors' name, \"embedding\"", path));
    columns.push_back(arrow::field("embedding", vectors.emplace(rows, any_skipped).type()));
  }
  const auto sink = take(arrow::io::FileOutputStream::Open(path));
  const auto file = start_file(sink, columns);

  std::vector<bool> present;
  size_t group_bytes = 0;
  const auto write_group = [&] {
    const auto group = std::static_pointer_cast<arrow::StructArray>(take(builder->Finish()));
    check(file->NewRowGroup());
    for (const auto &column : group->fields()) check(file->WriteColumnChunk(*column));
    if (vectors) check(file->WriteColumnChunk(*vectors->next(present)));
    present.clear();
    group_bytes = 0;
  };
  each_row(rows.lines_path, [&](const bd_json &row, size_t line_bytes) {
    shape.append(*builder, &row);
    present.push_back(!skipped(row));
    group_bytes += line_bytes + (vectors ? rows.width * sizeof(float) : 0);
    if (group_bytes >= kGroupBytes || present.size() == kGroupRows) write_group();
  });
  if (!present.empty()) write_group();
  check(file->Close());
  check(sink->Close());
}

}  // namespace bd_parquet
