/* Names and quotations from the user's files, which may hold any bytes, made safe to show. */
#pragma once

#include "base/buffer.h"

BD_BEGIN_C

typedef struct {
  char text[4 * BD_MESSAGE_BYTES];
} bd_printable_text;

/* One line of UTF-8 that cannot steer a terminal: a control character becomes \u001b or the like, and a byte that is
 * not UTF-8 \xff. The rest, backslashes too, stays as it is. Use `.text` within the same expression. */
bd_printable_text bd_printable(const char *bytes);

/* A JSON string. Only bytes that are not UTF-8 are changed, as above. */
void bd_json_append_name(bd_buffer *json, const char *bytes);

BD_END_C
