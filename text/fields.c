#include "text/fields.h"

/* Far above any vocabulary, and low enough for a table by id. */
enum { LARGEST_ID = (1 << 24) - 1 };

bd_status bd_error_in(const char *place, bd_status status) {
  return status == BD_OK ? BD_OK : bd_fail(status, "%s: %s", place, bd_error());
}

bd_status bd_field(const bd_json *object, const char *key, bd_json_type type, const bd_json **out) {
  const bd_json *member = bd_json_member(object, key);
  *out = member && member->type != BD_JSON_NULL ? member : NULL;
  if (!*out || member->type == type) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "%s is %s, but should be %s", key, bd_json_type_name(member->type),
                 bd_json_type_name(type));
}

bd_status bd_field_required(const bd_json *object, const char *key, bd_json_type type, const bd_json **out) {
  BD_CHECK(bd_field(object, key, type, out));
  return *out ? BD_OK : bd_fail(BD_ERR_MODEL, "%s is missing", key);
}

bd_status bd_field_flag(const bd_json *object, const char *key, bool *flag) {
  const bd_json *member;
  BD_CHECK(bd_field(object, key, BD_JSON_BOOL, &member));
  if (member) *flag = member->boolean;
  return BD_OK;
}

bd_status bd_field_id(const bd_json *value, const char *owner, int32_t *id) {
  const bool in_range = value && value->type == BD_JSON_NUMBER && value->number >= 0 && value->number <= LARGEST_ID;
  if (!in_range || value->number != (int32_t)value->number)
    return bd_fail(BD_ERR_MODEL, "the id of %s is not a whole number from 0 to %d", owner, LARGEST_ID);
  *id = (int32_t)value->number;
  return BD_OK;
}
