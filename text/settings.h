/* The JSON files of a folder that bear on its tokenizer, and typed reads of their members. */
#pragma once

#include "base/json.h"

/* Each is NULL if the folder lacks it. */
typedef struct {
  const bd_json *model_config, *config, *tokenizer, *special_tokens_map, *added_tokens;
} bd_tokenizer_files;

/* Puts the name of a file or a section before the message of a failure. */
bd_status bd_within(const char *place, bd_status status);

/* Gives NULL for a member that is absent or null. `object` may be NULL. */
bd_status bd_setting(const bd_json *object, const char *key, bd_json_type type, const bd_json **out);

bd_status bd_setting_required(const bd_json *object, const char *key, bd_json_type type, const bd_json **out);

/* Leaves `flag` as it is if the member is absent or null. */
bd_status bd_setting_flag(const bd_json *object, const char *key, bool *flag);

/* `value` may be NULL, which fails. `owner` is for the message. */
bd_status bd_setting_id(const bd_json *value, const char *owner, int32_t *id);
