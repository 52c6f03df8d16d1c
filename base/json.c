#include "base/json.h"

#include <string.h>

#include "base/file.h"

bd_status bd_json_read(bd_arena *arena, const char *path, const bd_json **root) {
  bd_text text;
  BD_CHECK(bd_file_read(arena, path, &text));
  const bd_status status = bd_json_parse(arena, text, root);
  return status == BD_OK ? BD_OK : bd_fail(status, "%s: %s", path, bd_error());
}

bool bd_json_opens_comment(bd_text text) {
  if (text.size < 2) return false;
  return text.data[0] == '#' || (text.data[0] == '/' && (text.data[1] == '/' || text.data[1] == '*'));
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

/* Whether one of eight bytes is a control character, a quote or a backslash. Subtracting n from a byte below n sets
 * its top bit, and the exclusive or turns the wanted byte into zero. */
static bool any_needs_escape(const char *bytes) {
  const uint64_t each = 0x0101010101010101;
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  const uint64_t borrows = (word - each * ' ') | ((word ^ each * '"') - each) | ((word ^ each * '\\') - each);
  return borrows & ~word & each * 0x80;
}

void bd_json_append_string(bd_buffer *buffer, bd_text text) {
  static const char hex[] = "0123456789abcdef";
  size_t copied = 0;
  bd_buffer_append(buffer, "\"", 1);
  for (size_t i = 0; i < text.size; i++) {
    while (text.size - i > 8 && !any_needs_escape(text.data + i)) i += 8;
    const unsigned char byte = text.data[i];
    if (byte >= ' ' && byte != '"' && byte != '\\') continue;
    const char escape[] = {'\\', byte < ' ' ? 'u' : byte, '0', '0', hex[byte >> 4], hex[byte & 15]};
    bd_buffer_append(buffer, text.data + copied, i - copied);
    bd_buffer_append(buffer, escape, byte < ' ' ? sizeof escape : 2);
    copied = i + 1;
  }
  if (copied < text.size) bd_buffer_append(buffer, text.data + copied, text.size - copied);
  bd_buffer_append(buffer, "\"", 1);
}
