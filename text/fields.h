/* Typed reads from a tokenizer's JSON files. */
#pragma once

#include "base/json.h"

/* Puts the name of a file or a section before the message of a failure. */
bd_status bd_error_in(const char *place, bd_status status);

/* Gives NULL for a member that is absent or null. `object` may be NULL. */
bd_status bd_field(const bd_json *object, const char *key, bd_json_type type, const bd_json **out);

bd_status bd_field_required(const bd_json *object, const char *key, bd_json_type type, const bd_json **out);

/* Leaves `flag` as it is if the member is absent or null. */
bd_status bd_field_flag(const bd_json *object, const char *key, bool *flag);

/* `value` may be NULL, which fails. `owner` is for the message. */
bd_status bd_field_id(const bd_json *value, const char *owner, int32_t *id);
