/* One JSON row: a string, or an object with a text or with token ids. */
#include <ctype.h>
#include <math.h>
#include <utf8proc.h>

#include "launch/input/bytes.h"
#include "launch/input/parse.h"
#include "text/unicode.h"

static const char *name_at(const bd_row_parser *parser, int place) {
  const int fields = parser->layout.field_count;
  return place < fields ? parser->layout.fields[place].name : bd_token_fields[place - fields];
}

static int place_count(const bd_row_parser *parser) { return parser->layout.field_count + BD_TOKEN_FIELD_COUNT; }

bd_status bd_prepare_json_rows(bd_row_parser *parser) {
  const int count = place_count(parser);
  BD_CHECK(bd_names_start(parser->arena, BD_EXACT_NAMES, count, &parser->wanted));
  BD_CHECK(BD_NEW(parser->arena, parser->first_places, count));
  BD_CHECK(BD_NEW(parser->arena, parser->members, count));
  for (int i = 0; i < count; i++) bd_names_add(&parser->wanted, bd_text_of(name_at(parser, i)), i);
  bd_names_sort(&parser->wanted);
  for (int i = 0; i < count; i++)
    parser->first_places[i] = bd_names_first(&parser->wanted, bd_text_of(name_at(parser, i)));
  return BD_OK;
}

static bd_json_detail whole_if_wanted(void *wanted, bd_text key) {
  return bd_names_first(wanted, key) == BD_ABSENT ? BD_JSON_DROP : BD_JSON_WHOLE;
}

/* Of two members with the same key the last counts, as in Python. */
static bd_status parse_members(bd_row_parser *parser, bd_text bytes, const bd_json **root) {
  for (int i = 0; i < place_count(parser); i++) parser->members[i] = NULL;
  BD_CHECK(bd_json_parse_filtered(&parser->scratch, bytes, (bd_json_filter){whole_if_wanted, &parser->wanted}, root));
  BD_JSON_EACH (member, *root) parser->members[bd_names_first(&parser->wanted, member->key)] = member;
  return BD_OK;
}

static const bd_json *member_at(const bd_row_parser *parser, int place) {
  return parser->members[parser->first_places[place]];
}

static const bd_json *token_member(const bd_row_parser *parser, int which) {
  return member_at(parser, parser->layout.field_count + which);
}

static bool is_missing(const bd_json *value) { return !value || value->type == BD_JSON_NULL; }

/* NaN or Infinity, which are not JSON. 1e999 is, though no double holds it. */
static bool is_python_constant(const bd_json *value) {
  return !isfinite(value->number) && isalpha((unsigned char)value->source.data[value->source.size - 1]);
}

/* Scalars keep their spelling, so that no digit of an id is lost. False if a string in it is broken. */
static bool append_value(bd_buffer *out, const bd_json *value) {
  const bool is_object = value && value->type == BD_JSON_OBJECT;
  if (value && value->ids) {
    bd_json_append_ids(out, value->ids, value->count);
  } else if (is_object || (value && value->type == BD_JSON_ARRAY)) {
    bd_buffer_append(out, is_object ? "{" : "[", 1);
    BD_JSON_EACH (child, value) {
      if (is_object) bd_json_append_string(out, child->key);
      if (is_object) bd_buffer_append(out, ":", 1);
      if (!append_value(out, child)) return false;
      if (child->next) bd_buffer_append(out, ",", 1);
    }
    bd_buffer_append(out, is_object ? "}" : "]", 1);
  } else if (!value || is_python_constant(value)) {
    bd_buffer_append(out, "null", 4);
  } else {
    bd_buffer_append(out, value->source.data, value->source.size);
  }
  return !value || value->type != BD_JSON_BROKEN_STRING;
}

static bd_status read_fields(bd_row_parser *parser) {
  for (int i = BD_ID_FIELD; i < parser->layout.field_count; i++) {
    const bd_used_field *field = &parser->layout.fields[i];
    const bd_json *value = member_at(parser, i);
    if (!*field->key) continue;
    if (!value && i == BD_ID_FIELD) {
      if (parser->options->id_field) return bd_fail(BD_ERR_INPUT, "the row has no field \"%s\"", field->name);
      continue;
    }
    const size_t before = parser->fields.size;
    bd_begin_field(parser, field);
    if (append_value(&parser->fields, value)) continue;
    parser->fields.size = before;
    return bd_fail(BD_ERR_INPUT, "\"%s\" has %s", field->name, bd_json_type_name(BD_JSON_BROKEN_STRING));
  }
  return BD_OK;
}

/* `*out` stays NULL if the list is absent or null. */
static bd_status read_token_list(bd_row_parser *parser, int which, size_t count, const int32_t **out) {
  const char *name = bd_token_fields[which];
  const bd_json *list = token_member(parser, which);
  if (is_missing(list)) return BD_OK;
  if (list->type != BD_JSON_ARRAY)
    return bd_fail(BD_ERR_INPUT, "\"%s\" is %s, not an array", name, bd_json_type_name(list->type));
  if (list->count != count)
    return bd_fail(BD_ERR_INPUT, "\"%s\" has %zu values, but \"input_ids\" has %zu", name, list->count, count);
  int32_t *next;
  BD_CHECK(BD_NEW(parser->arena, next, count));
  *out = next;
  if (list->ids) memcpy(next, list->ids, count * sizeof *next);
  BD_JSON_EACH (item, list) {
    const bool in_range = item->type == BD_JSON_NUMBER && item->number >= 0 && item->number <= INT32_MAX;
    if (!in_range || item->number != (int32_t)item->number)
      return bd_fail(BD_ERR_INPUT, "%s[%td] is not a whole number from 0 to %d", name, next - *out, INT32_MAX);
    *next++ = item->number;
  }
  return BD_OK;
}

static bd_status read_tokens(bd_row_parser *parser, size_t count, bd_row *row) {
  const int32_t *mask = NULL;
  BD_CHECK(read_token_list(parser, BD_INPUT_IDS, count, &row->ids));
  BD_CHECK(read_token_list(parser, BD_TOKEN_TYPE_IDS, count, &row->types));
  BD_CHECK(read_token_list(parser, BD_POSITION_IDS, count, &row->positions));
  BD_CHECK(read_token_list(parser, BD_ATTENTION_MASK, count, &mask));
  while (mask && count && !mask[count - 1]) count--;
  for (size_t i = 0; mask && i < count; i++)
    if (mask[i] != 1) return bd_fail(BD_ERR_INPUT, "\"attention_mask\" may only mark padding at the end of the row");
  row->id_count = count;
  return count ? BD_OK : bd_fail(BD_ERR_INPUT, "\"input_ids\" has no tokens");
}

static bd_status check_text(const bd_row_parser *parser, int place) {
  const char *name = name_at(parser, place);
  const bd_json *text = member_at(parser, place);
  if (!text) return bd_fail(BD_ERR_INPUT, "the row has no field \"%s\"", name);
  if (text->type == BD_JSON_STRING) return BD_OK;
  return bd_fail(BD_ERR_INPUT, "\"%s\" is %s%s", name, bd_json_type_name(text->type),
                 text->type == BD_JSON_BROKEN_STRING ? "" : ", not a string");
}

static bd_status read_text(bd_row_parser *parser, int place, bd_text *out) {
  if (place == BD_PAIR_FIELD && !*name_at(parser, place)) return BD_OK;
  BD_CHECK(check_text(parser, place));
  return bd_retain(parser, member_at(parser, place)->string, out);
}

/* A row may lack some of the fields, as a document may lack a title. */
static bd_status read_joined_text(bd_row_parser *parser, bd_text *out) {
  bool has_any = false;
  for (int i = 0; i < parser->layout.field_count; i++) {
    if (*parser->layout.fields[i].key || i == BD_PAIR_FIELD || is_missing(member_at(parser, i))) continue;
    BD_CHECK(check_text(parser, i));
    bd_join_text(parser, member_at(parser, i)->string);
    has_any = true;
  }
  return has_any ? bd_retain_joined(parser, out) : bd_fail(BD_ERR_INPUT, "every --text-field is missing or null");
}

static bd_status read_object(bd_row_parser *parser, bd_row *row) {
  BD_CHECK(read_fields(parser));
  const bd_json *text = member_at(parser, BD_TEXT_FIELD), *ids = token_member(parser, BD_INPUT_IDS);
  if (ids && (parser->options->text_field ? text == ids : is_missing(text)))
    return read_tokens(parser, ids->count, row);
  BD_CHECK(parser->options->joined_count ? read_joined_text(parser, &row->text)
                                         : read_text(parser, BD_TEXT_FIELD, &row->text));
  return read_text(parser, BD_PAIR_FIELD, &row->pair);
}

/* A byte that is not UTF-8 hides the whole row from the parser. As an unknown escape it spoils only its own string,
 * so the id can still be told. */
static bd_status salvage_fields(bd_row_parser *parser, bd_text bytes) {
  char *marked;
  size_t size = 0;
  BD_CHECK(BD_NEW(&parser->scratch, marked, 2 * bytes.size));
  for (size_t at = 0; at < bytes.size;) {
    const ssize_t length = utf8proc_iterate((const uint8_t *)bytes.data + at, bytes.size - at, &(int32_t){0});
    const bd_text piece = length > 0 ? bd_text_part(bytes, at, at + length) : (bd_text){"\\?", 2};
    memcpy(marked + size, piece.data, piece.size);
    size += piece.size;
    at += bd_max(length, 1);
  }
  const bd_json *root;
  BD_CHECK(parse_members(parser, (bd_text){marked, size}, &root));
  return root->type == BD_JSON_OBJECT ? read_fields(parser) : BD_OK;
}

/* After salvage_fields. No --encoding applies to Parquet, whose strings are UTF-8. */
static bd_status refuse_binary_column(const bd_row_parser *parser) {
  const char *name = "";
  bd_buffer unused = {0};
  for (int i = 0; i < place_count(parser) && !*name; i++)
    if (!append_value(&unused, member_at(parser, i))) name = name_at(parser, i);
  bd_buffer_free(&unused);
  return bd_fail(BD_ERR_INPUT, "the column \"%s\" holds binary data, and only UTF-8 text can be read or kept", name);
}

bd_status bd_parse_json_row(bd_row_parser *parser, bd_text bytes, bd_row *row) {
  const bd_json *root;
  const bd_status status = parse_members(parser, bytes, &root);
  if (status == BD_ERR_INPUT && !bd_utf8_is_valid(bytes)) {
    if (salvage_fields(parser, bytes) == BD_ERR_MEMORY) return BD_ERR_MEMORY;
    return parser->origin.is_parquet ? refuse_binary_column(parser) : bd_check_encoding(parser, bytes);
  }
  if (status == BD_ERR_INPUT && bytes.size && bytes.data[bytes.size - 1] == ',')
    return bd_fail(BD_ERR_INPUT, "not valid JSON: the line ends with a comma");
  BD_CHECK(status);
  if (root->type == BD_JSON_OBJECT) return read_object(parser, row);
  if (root->type != BD_JSON_STRING)
    return bd_fail(BD_ERR_INPUT, "the row is %s%s", bd_json_type_name(root->type),
                   root->type == BD_JSON_BROKEN_STRING ? "" : ", not an object or a string");
  BD_CHECK(read_fields(parser));
  BD_CHECK(read_text(parser, BD_PAIR_FIELD, &row->pair));
  return bd_retain(parser, root->string, &row->text);
}
