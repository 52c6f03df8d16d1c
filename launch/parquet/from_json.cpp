#include "launch/parquet/from_json.h"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_nested.h>
#include <arrow/array/builder_primitive.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "launch/parquet/module.h"

namespace bd_parquet {
namespace {

// Beyond these, a column is JSON text: readers limit depth, and an object with endless keys is really a map.
constexpr int kDeepest = 16;
constexpr size_t kMostMembers = 256;

enum Kind : unsigned {
  kBool = 1 << 0,
  kString = 1 << 1,
  kList = 1 << 2,
  kObject = 1 << 3,
  kOnlyJson = 1 << 4,
  // A number is marked with the types that cannot hold it.
  kNumber = 1 << 5,
  kNotInt64 = 1 << 6,
  kNotUint64 = 1 << 7,
  kNotDouble = 1 << 8,
  kAnyNumber = kNumber | kNotInt64 | kNotUint64 | kNotDouble,
};

template <class Integer>
std::optional<Integer> integer(bd_text source) {
  Integer value;
  const auto [end, error] = std::from_chars(source.data, source.data + source.size, value);
  return error == std::errc() && end == source.data + source.size ? std::optional(value) : std::nullopt;
}

std::string significant_digits(std::string_view number) {
  std::string digits;
  for (const char c : number.substr(0, number.find_first_of("eE")))
    if (c >= (digits.empty() ? '1' : '0') && c <= '9') digits += c;
  return digits.erase(digits.find_last_not_of('0') + 1);
}

// Whether the double prints as the digits that were written: in its shortest form, or at their precision.
bool double_keeps_digits(const bd_json &value) {
  constexpr size_t kAlwaysKept = std::numeric_limits<double>::digits10;
  if (std::isnormal(value.number) && value.source.size <= kAlwaysKept) return true;
  const std::string written = significant_digits(view(value.source));
  const auto prints_so = [&](auto... precision) {
    char text[64];
    const auto [end, error] =
        std::to_chars(text, std::end(text), value.number, std::chars_format::scientific, precision...);
    return error == std::errc() && significant_digits({text, end}) == written;
  };
  return prints_so() || prints_so(static_cast<int>(written.size()) - 1);
}

unsigned number_kind(const bd_json &value) {
  const std::string_view source = view(value.source);
  if (source == "-0" || source.find_first_not_of("-0123456789") != source.npos)
    return kNumber | kNotInt64 | kNotUint64 | (double_keeps_digits(value) ? 0U : kNotDouble);
  return kNumber | (integer<int64_t>(value.source) ? 0U : kNotInt64) |
         (integer<uint64_t>(value.source) ? 0U : kNotUint64) | (std::abs(value.number) < 0x1p53 ? 0U : kNotDouble);
}

// Scalars keep their spelling.
void append_json(bd_buffer *out, const bd_json &value) {
  if (value.ids) return bd_json_append_ids(out, value.ids, value.count);
  const bool object = value.type == BD_JSON_OBJECT;
  if (!object && value.type != BD_JSON_ARRAY) return append(out, view(value.source));
  append(out, object ? "{" : "[");
  BD_JSON_EACH (child, &value) {
    if (object) {
      bd_json_append_string(out, child->key);
      append(out, ":");
    }
    append_json(out, *child);
    if (child->next) append(out, ",");
  }
  append(out, object ? "}" : "]");
}

// As bd_json_member, for a key that may hold NUL.
const bd_json *member(const bd_json &object, std::string_view key) {
  const bd_json *found = nullptr;
  BD_JSON_EACH (child, &object)
    if (view(child->key) == key) found = child;
  return found;
}

template <class Builder, class... Value>
Builder &append_to(arrow::ArrayBuilder &builder, Value... value) {
  auto &typed = static_cast<Builder &>(builder);
  check(typed.Append(value...));
  return typed;
}

}  // namespace

Shape &Shape::child(std::string_view name) {
  if (const auto known = places_.find(name); known != places_.end()) return children_[known->second];
  places_.emplace(name, children_.size());
  children_.emplace_back().name_ = name;
  return children_.back();
}

void Shape::observe(const bd_json &value, int depth) {
  switch (value.type) {
    case BD_JSON_NULL: break;
    case BD_JSON_BOOL: kinds_ |= kBool; break;
    case BD_JSON_NUMBER: kinds_ |= number_kind(value); break;
    case BD_JSON_STRING: kinds_ |= kString; break;
    case BD_JSON_BROKEN_STRING: kinds_ |= kOnlyJson; break;
    case BD_JSON_ARRAY: kinds_ |= kList; break;
    case BD_JSON_OBJECT: kinds_ |= kObject; break;
  }
  if (value.ids) child("").kinds_ |= kNumber;
  if (value.ids && (depth > kDeepest || children_.size() > kMostMembers)) kinds_ |= kOnlyJson;
  BD_JSON_EACH (inner, &value) {
    if (kinds_ & kOnlyJson) break;
    child(view(inner->key)).observe(*inner, depth + 1);
    if (depth > kDeepest || children_.size() > kMostMembers) kinds_ |= kOnlyJson;
  }
}

void Shape::observe_row(const bd_json &row, const bd_json &example) {
  kinds_ = kObject;
  BD_JSON_EACH (value, &row) {
    const bd_json *fixed = member(example, view(value->key));
    Shape &column = child(view(value->key));
    column.observe(fixed ? *fixed : *value, 1);
    column.false_if_missing_ = fixed && fixed->type == BD_JSON_BOOL && !fixed->boolean;
  }
}

bool Shape::uniform() const {
  if (kinds_ == kObject && children_.empty()) return false;  // Parquet has no empty struct
  if (kinds_ == kObject || kinds_ == kList)
    return std::all_of(children_.begin(), children_.end(), std::mem_fn(&Shape::uniform));
  return kinds_ == kBool || kinds_ == kString || !(kinds_ & ~kAnyNumber);
}

std::shared_ptr<arrow::DataType> Shape::narrowest_type() {
  if (as_json_) return arrow::utf8();
  if (kinds_ == 0) return arrow::null();
  if (kinds_ == kBool) return arrow::boolean();
  if (kinds_ == kList) return arrow::list(children_.empty() ? arrow::null() : children_[0].settle());
  if (kinds_ == kObject) {
    arrow::FieldVector fields;
    for (Shape &inner : children_) fields.push_back(arrow::field(inner.name_, inner.settle()));
    return arrow::struct_(fields);
  }
  if (kinds_ & ~kAnyNumber) return arrow::utf8();
  if (!(kinds_ & kNotInt64)) return arrow::int64();
  if (!(kinds_ & kNotUint64)) return arrow::uint64();
  return kinds_ & kNotDouble ? arrow::utf8() : arrow::float64();
}

std::shared_ptr<arrow::DataType> Shape::settle() {
  auto type = narrowest_type();
  settled_ = type->id();
  return type;
}

arrow::FieldVector Shape::settle_columns() {
  for (Shape &column : children_) column.as_json_ = column.kinds_ & (kList | kObject | kOnlyJson) && !column.uniform();
  return settle()->fields();
}

void Shape::append_ids(arrow::ArrayBuilder &builder, std::span<const int32_t> ids) const {
  if (settled_ == arrow::Type::INT64)
    return check(static_cast<arrow::Int64Builder &>(builder).AppendValues(ids.begin(), ids.end()));
  for (const int32_t id : ids) {
    const std::string digits = std::to_string(id);
    bd_json number = {};
    number.type = BD_JSON_NUMBER;
    number.number = id;
    number.source = {digits.data(), digits.size()};
    append(builder, &number);
  }
}

void Shape::append_members(arrow::ArrayBuilder &builder, const bd_json &object) const {
  members_.assign(children_.size(), nullptr);
  size_t place = 0;
  BD_JSON_EACH (value, &object) {
    // Most objects have their members in the same order.
    if (place == children_.size() || children_[place].name_ != view(value->key))
      place = places_.at(std::string(view(value->key)));
    members_[place++] = value;
  }
  append_to<arrow::StructBuilder>(builder);
  for (size_t i = 0; i < children_.size(); i++) children_[i].append(*builder.child(i), members_[i]);
}

void Shape::append(arrow::ArrayBuilder &builder, const bd_json *value) const {
  if (!value && false_if_missing_) return check(static_cast<arrow::BooleanBuilder &>(builder).Append(false));
  if (!value || value->type == BD_JSON_NULL) return check(builder.AppendNull());
  if (as_json_) {
    Buffer text;
    append_json(&text, *value);
    check(bd_buffer_status(&text));
    append_to<arrow::StringBuilder>(builder, std::string_view(text.data, text.size));
    return;
  }
  switch (settled_) {
    case arrow::Type::BOOL: append_to<arrow::BooleanBuilder>(builder, value->boolean); break;
    case arrow::Type::INT64: append_to<arrow::Int64Builder>(builder, integer<int64_t>(value->source).value()); break;
    case arrow::Type::UINT64: append_to<arrow::UInt64Builder>(builder, integer<uint64_t>(value->source).value()); break;
    case arrow::Type::DOUBLE: append_to<arrow::DoubleBuilder>(builder, value->number); break;
    case arrow::Type::STRING:
      append_to<arrow::StringBuilder>(builder, view(value->type == BD_JSON_STRING ? value->string : value->source));
      break;
    case arrow::Type::LIST: {
      arrow::ArrayBuilder &elements = *append_to<arrow::ListBuilder>(builder).value_builder();
      if (value->ids) children_.at(0).append_ids(elements, {value->ids, value->count});
      BD_JSON_EACH (element, value) children_.at(0).append(elements, element);
      break;
    }
    case arrow::Type::STRUCT: append_members(builder, *value); break;
    default: throw std::runtime_error("its rows changed while they were read");
  }
}

}  // namespace bd_parquet
