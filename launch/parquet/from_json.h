// JSON values as Arrow's, in two passes: observe every row, settle on types, then append the same rows.
#pragma once

#include <arrow/type_fwd.h>

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"

namespace bd_parquet {

// The values at one place in the rows: the row itself, a column, a list's elements or an object's member.
class Shape {
 public:
  // Where `example` has the same key, its value stands in for the row's. If that is `false`, so is a missing value.
  void observe_row(const bd_json &row, const bd_json &example);

  // The columns of the rows observed, each with a type that holds all its values exactly.
  arrow::FieldVector settle_columns();

  // `builder` has the settled type. A missing value is NULL.
  void append(arrow::ArrayBuilder &builder, const bd_json *value) const;

 private:
  void observe(const bd_json &value, int depth);
  void append_ids(arrow::ArrayBuilder &builder, std::span<const int32_t> ids) const;
  void append_members(arrow::ArrayBuilder &builder, const bd_json &object) const;
  Shape &child(std::string_view name);
  bool uniform() const;
  std::shared_ptr<arrow::DataType> narrowest_type();
  std::shared_ptr<arrow::DataType> settle();

  std::string name_;
  unsigned kinds_ = 0;
  bool as_json_ = false, false_if_missing_ = false;
  arrow::Type::type settled_ = arrow::Type::NA;
  std::vector<Shape> children_;
  std::map<std::string, size_t, std::less<>> places_;  // of the children, by name
  mutable std::vector<const bd_json *> members_;       // of the object being appended, by place
};

}  // namespace bd_parquet
