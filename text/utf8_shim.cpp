#include <simdjson.h>

#include "text/unicode.h"

bool bd_utf8_is_valid(bd_text text) { return text.size == 0 || simdjson::validate_utf8(text.data, text.size); }
