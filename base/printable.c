#include "base/printable.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/json.h"

enum { ESCAPE_BYTES = sizeof "\\u0000" };

static bool is_control(int32_t character) {
  const utf8proc_property_t *p = utf8proc_get_property(character);
  const bool breaks_line = p->category == UTF8PROC_CATEGORY_ZL || p->category == UTF8PROC_CATEGORY_ZP;
  const bool reorders = (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
  return p->category == UTF8PROC_CATEGORY_CC || breaks_line || reorders;
}

static bd_printable_text escape(const char *bytes, bool controls_too) {
  bd_printable_text out;
  char *to = out.text;
  while (*bytes && to + ESCAPE_BYTES <= out.text + sizeof out.text) {
    int32_t character;
    const utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)bytes, strnlen(bytes, 4), &character);
    if (size < 0) {
      to += snprintf(to, ESCAPE_BYTES, "\\x%02x", (unsigned char)*bytes);
    } else if (controls_too && is_control(character)) {
      to += snprintf(to, ESCAPE_BYTES, "\\u%04x", (uint16_t)character);
    } else {
      to = mempcpy(to, bytes, size);
    }
    bytes += bd_max(size, 1);
  }
  *to = '\0';
  return out;
}

bd_printable_text bd_printable(const char *bytes) { return escape(bytes, true); }

void bd_json_append_name(bd_buffer *json, const char *bytes) {
  const bd_printable_text name = escape(bytes, false);
  bd_json_append_string(json, (bd_text){name.text, strlen(name.text)});
}
