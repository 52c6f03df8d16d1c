// The module's C boundary, which no exception crosses.
#include "launch/parquet/module.h"

#include <arrow/util/io_util.h>

#include <cstring>
#include <optional>
#include <span>

#include "launch/parquet/reader.h"
#include "launch/parquet/writer.h"

struct bd_parquet_reader : bd_parquet::Reader {
  using Reader::Reader;
};

namespace {

// `otherwise` is the status of an error that neither the system nor a lack of memory caused.
template <class Work>
bd_status guarded(const char *verb, const char *path, bd_status otherwise, Work work) noexcept {
  const auto fail = [&](bd_status status, const char *cause) {
    return bd_fail(status, "cannot %s %s: %.*s", verb, path, static_cast<int>(std::strcspn(cause, "\n")), cause);
  };
  try {
    work();
    return BD_OK;
  } catch (const bd_parquet::Failure &failure) {
    return bd_fail(failure.status, "%s", failure.message.c_str());
  } catch (const parquet::ParquetStatusException &error) {
    if (const int number = arrow::internal::ErrnoFromStatus(error.status()))
      return fail(BD_ERR_IO, std::strerror(number));
    return fail(error.status().IsOutOfMemory() ? BD_ERR_MEMORY : otherwise, error.status().message().c_str());
  } catch (const std::bad_alloc &) {
    return fail(BD_ERR_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return fail(otherwise, error.what());
  } catch (...) {
    return fail(otherwise, "Arrow failed and gave no reason");
  }
}

template <class Work>
bd_status reading(const char *path, Work work) {
  return guarded("read Parquet file", path, BD_ERR_INPUT, work);
}

bd_status write_table(const bd_parquet_table *table) {
  std::optional<bd_parquet::Writer> writer;
  for (const bd_parquet_part &part : std::span(table->parts, table->part_count))
    BD_CHECK(guarded("write", part.path, BD_ERR_IO, [&] {
      if (!writer) writer.emplace(*table);
      writer->write(part);
    }));
  return BD_OK;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const bd_parquet_module bd_parquet_module_entry = {
    .open =
        [](const char *path, bd_parquet_reader **out) {
          *out = nullptr;
          return reading(path, [&] { *out = new bd_parquet_reader(path); });
        },
    .column = [](const bd_parquet_reader *reader, int index) { return reader->column(index); },
    .holds_text = [](const bd_parquet_reader *reader, int index) { return reader->holds_text(index); },
    .select = [](bd_parquet_reader *reader, const int *columns,
                 int count) { return reading(reader->path(), [&] { reader->select(columns, count); }); },
    .read = [](bd_parquet_reader *reader, bd_buffer *lines,
               double *share) { return reading(reader->path(), [&] { *share = reader->read(lines); }); },
    .close = [](bd_parquet_reader *reader) { delete reader; },
    .write = write_table,
};
