// The parts of json.h that call C++ libraries.
#include <simdjson.h>

#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "base/json.h"

namespace {

namespace ondemand = simdjson::ondemand;
using simdjson::error_code;

std::string_view trimmed(std::string_view token) { return token.substr(0, token.find_last_not_of(" \t\r\n") + 1); }

error_code keep(bd_arena *arena, std::string_view text, bd_text &kept) {
  char *copy;
  if (BD_NEW(arena, copy, text.size() + 1) != BD_OK) return simdjson::MEMALLOC;
  kept = {static_cast<char *>(std::memcpy(copy, text.data(), text.size())), text.size()};
  return simdjson::SUCCESS;
}

// simdjson refuses a number beyond a double's range, which Python reads as infinity. strtod does too, but allows
// more spellings than JSON. A delimiter follows the token.
error_code read_huge_number(std::string_view token, double &number) {
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const auto digit_at = [&](size_t i) { return i < token.size() && token[i] >= '0' && token[i] <= '9'; };
  const size_t first = token.find_first_not_of('-'), point = token.find('.');
  if (token.find_first_not_of("+-.0123456789eE") != token.npos || !digit_at(first) ||
      (token[first] == '0' && digit_at(first + 1)) || (point != token.npos && !digit_at(point + 1)))
    return simdjson::TAPE_ERROR;
  char *end;
  number = strtod_l(token.data(), &end, c_locale);
  return end == token.data() + token.size() ? simdjson::SUCCESS : simdjson::TAPE_ERROR;
}

error_code read_scalar(bd_arena *arena, ondemand::value value, bd_json_detail detail, bd_json &node) {
  const std::string_view token = trimmed(value.raw_json_token());
  node.source = {token.data(), token.size()};
  if (token == "null") {
    node.type = BD_JSON_NULL;
  } else if (token == "true" || token == "false") {
    node.type = BD_JSON_BOOL;
    node.boolean = token == "true";
  } else if (token == "NaN" || token == "Infinity" || token == "-Infinity") {
    node.type = BD_JSON_NUMBER;
    node.number = token == "NaN" ? NAN : token == "Infinity" ? INFINITY : -INFINITY;
  } else if (!token.empty() && token.front() == '"') {
    node.type = BD_JSON_STRING;
    if (detail != BD_JSON_WHOLE) return simdjson::SUCCESS;
    std::string_view text;
    if (value.get_string().get(text)) node.type = BD_JSON_BROKEN_STRING;
    return node.type == BD_JSON_STRING ? keep(arena, text, node.string) : simdjson::SUCCESS;
  } else {
    node.type = BD_JSON_NUMBER;
    return value.get_double().get(node.number) ? read_huge_number(token, node.number) : simdjson::SUCCESS;
  }
  return simdjson::SUCCESS;
}

// Leaves the node as it is if the array is not one of ids. If it is, the parser steps over it.
error_code read_ids(bd_arena *arena, const char *list, bd_json &node) {
  const size_t size = std::strspn(list + 1, "0123456789, ");
  if (!size || list[size + 1] != ']') return simdjson::SUCCESS;
  int32_t *ids;
  if (BD_NEW(arena, ids, size / 2 + 1) != BD_OK) return simdjson::MEMALLOC;
  node.count = bd_json_scan_ids(list, ids);
  if (node.count) node.ids = ids;
  return simdjson::SUCCESS;
}

struct Reader {
  bd_arena *arena;
  bool packs;
  const bd_json_filter *filter;  // or null

  error_code read_value(ondemand::value value, int depth, bd_json_detail detail, bd_json &node) const;
};

// The root has depth 1.
error_code Reader::read_value(ondemand::value value, int depth, bd_json_detail detail, bd_json &node) const {
  ondemand::json_type type;
  const bool known = !value.type().get(type);
  if (!known || (type != ondemand::json_type::array && type != ondemand::json_type::object))
    return read_scalar(arena, value, detail, node);
  if (depth > BD_JSON_MAX_DEPTH) return simdjson::DEPTH_ERROR;

  const bool is_filtered = filter && depth == 1;
  const bd_json_detail usual = detail == BD_JSON_WHOLE && !is_filtered ? BD_JSON_WHOLE : BD_JSON_DROP;
  const bd_json **link = &node.first;
  const auto add_child = [&](std::string_view key, ondemand::value element, bd_json_detail wanted) {
    node.count++;
    if (wanted == BD_JSON_DROP) {
      bd_json dropped;
      dropped.count = 0;
      return read_value(element, depth + 1, wanted, dropped);
    }
    bd_json *child;
    if (BD_NEW(arena, child, 1) != BD_OK) return simdjson::MEMALLOC;
    if (key.data()) SIMDJSON_TRY(keep(arena, key, child->key));
    *link = child;
    link = &child->next;
    return read_value(element, depth + 1, wanted, *child);
  };
  if (type == ondemand::json_type::array) {
    node.type = BD_JSON_ARRAY;
    if (packs && depth && usual == BD_JSON_WHOLE) {
      SIMDJSON_TRY(read_ids(arena, value.raw_json_token().data(), node));
      if (node.ids) return simdjson::SUCCESS;
    }
    for (auto result : value.get_array()) {
      SIMDJSON_TRY(result.error());
      SIMDJSON_TRY(add_child({}, result.value_unsafe(), usual));
    }
  } else {
    node.type = BD_JSON_OBJECT;
    for (auto result : value.get_object()) {
      std::string_view key;
      SIMDJSON_TRY(result.unescaped_key().get(key));
      const bd_json_detail wanted = is_filtered ? filter->detail_of(filter->context, {key.data(), key.size()}) : usual;
      SIMDJSON_TRY(add_child(key, result.value_unsafe().value(), wanted));
    }
  }
  return simdjson::SUCCESS;
}

// Inside brackets a lone scalar needs no separate path, and anything after the value shows up as an error.
error_code read_document(ondemand::parser &parser, const Reader &reader, bd_text text, bd_json &outer) {
  const size_t size = text.size + 2, capacity = size + bd_max(simdjson::SIMDJSON_PADDING, BD_JSON_SCAN_BYTES);
  char *bracketed;
  if (BD_NEW(reader.arena, bracketed, capacity) != BD_OK) return simdjson::MEMALLOC;
  bracketed[0] = '[';
  std::memcpy(bracketed + 1, text.data, text.size);
  bracketed[size - 1] = ']';

  ondemand::document document;
  ondemand::value value;
  SIMDJSON_TRY(parser.iterate(bracketed, size, capacity).get(document));
  SIMDJSON_TRY(document.get_value().get(value));
  SIMDJSON_TRY(reader.read_value(value, 0, BD_JSON_WHOLE, outer));
  const bool at_end = document.current_location().error() == simdjson::OUT_OF_BOUNDS;
  return outer.count == 0 ? simdjson::EMPTY : outer.count == 1 && at_end ? simdjson::SUCCESS : simdjson::TAPE_ERROR;
}

template <class Number>
void append_number(bd_buffer *buffer, Number value) {
  constexpr size_t kLongest = 24;
  if (char *end = static_cast<char *>(bd_buffer_reserve(buffer, kLongest)))
    buffer->size += std::to_chars(end, end + kLongest, value).ptr - end;
}

bool has_comment(std::string_view text) {
  bool in_string = false;
  for (size_t i = 0; i < text.size(); i++) {
    if (!in_string && bd_json_opens_comment({text.data() + i, text.size() - i})) return true;
    if (text[i] == '"') in_string = !in_string;
    if (text[i] == '\\') i++;
  }
  return false;
}

bd_status parse(const Reader &reader, bd_text text, const bd_json **root) {
  constexpr size_t kLargestKept = 16 << 20;
  thread_local ondemand::parser parser;
  bd_json outer = {};
  const error_code error = read_document(parser, reader, text, outer);
  if (text.size > kLargestKept) parser = ondemand::parser();  // Its index takes up to four times the text.
  switch (error) {
    case simdjson::SUCCESS: *root = outer.first; return BD_OK;
    case simdjson::MEMALLOC: return bd_fail(BD_ERR_MEMORY, "out of memory for %zu bytes of JSON", text.size);
    case simdjson::DEPTH_ERROR: return bd_fail(BD_ERR_INPUT, "JSON is nested more than %d deep", BD_JSON_MAX_DEPTH);
    case simdjson::UTF8_ERROR: return bd_fail(BD_ERR_INPUT, "not valid UTF-8");
    default: break;
  }
  if (has_comment({text.data, text.size})) return bd_fail(BD_ERR_INPUT, BD_JSON_COMMENT_ERROR);
  switch (error) {
    case simdjson::EMPTY: return bd_fail(BD_ERR_INPUT, "not valid JSON: it is empty");
    case simdjson::UNCLOSED_STRING: return bd_fail(BD_ERR_INPUT, "not valid JSON: a string is never closed");
    case simdjson::UNESCAPED_CHARS: return bd_fail(BD_ERR_INPUT, "not valid JSON: a string holds a control character");
    case simdjson::STRING_ERROR: return bd_fail(BD_ERR_INPUT, "not valid JSON: a key has a broken escape");
    default: return bd_fail(BD_ERR_INPUT, "not valid JSON: a bracket, comma, quote or value is missing or misplaced");
  }
}

}  // namespace

bd_status bd_json_parse(bd_arena *arena, bd_text text, const bd_json **root) {
  return parse({arena, false, nullptr}, text, root);
}

bd_status bd_json_parse_packed(bd_arena *arena, bd_text text, const bd_json **root) {
  return parse({arena, true, nullptr}, text, root);
}

bd_status bd_json_parse_filtered(bd_arena *arena, bd_text text, bd_json_filter filter, const bd_json **root) {
  return parse({arena, true, &filter}, text, root);
}

void bd_json_append_integer(bd_buffer *buffer, int64_t value) { append_number(buffer, value); }

void bd_json_append_float(bd_buffer *buffer, float value) { append_number(buffer, value); }
