#include "base/json.h"

#include <string.h>

#include "base/file.h"

bd_status bd_json_read(bd_arena *arena, const char *path, const bd_json **root) {
  bd_text text;
  BD_CHECK(bd_file_read(arena, path, &text));
  const bd_status status = bd_json_parse(arena, text, root);
  return status == BD_OK ? BD_OK : bd_fail(status, "%s: %s", path, bd_error());
}

const bd_json *bd_json_member(const bd_json *object, const char *key) {
  if (!object || object->type != BD_JSON_OBJECT) return NULL;
  const size_t size = strlen(key);
  const bd_json *found = NULL;
  BD_JSON_EACH (member, object)
    if (member->key.size == size && memcmp(member->key.data, key, size) == 0) found = member;
  return found;
}

const char *bd_json_type_name(bd_json_type type) {
  static const char *const names[] = {
      [BD_JSON_NULL] = "null",
      [BD_JSON_BOOL] = "true or false",
      [BD_JSON_NUMBER] = "a number",
      [BD_JSON_STRING] = "a string",
      [BD_JSON_BROKEN_STRING] = "a string with a lone surrogate or an unknown escape",
      [BD_JSON_ARRAY] = "an array",
      [BD_JSON_OBJECT] = "an object",
  };
  return names[type];
}

void bd_json_append_string(bd_buffer *buffer, bd_text text) {
  bd_buffer_append(buffer, "\"", 1);
  for (size_t i = 0; i < text.size; i++) {
    const unsigned char byte = text.data[i];
    if (byte == '"' || byte == '\\') bd_buffer_append(buffer, "\\", 1);
    if (byte < ' ') bd_buffer_printf(buffer, "\\u%04x", byte);
    if (byte >= ' ') bd_buffer_append(buffer, &byte, 1);
  }
  bd_buffer_append(buffer, "\"", 1);
}
