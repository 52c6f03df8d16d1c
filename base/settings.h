/* Typed reads from a JSON object of settings. It keeps its first error, so a series of reads needs one check. */
#pragma once

#include "base/json.h"

/* Far above any vocabulary, and low enough for a table by id, and for a float to hold every id exactly. */
enum { BD_MAX_IDS = 1 << 24 };

typedef struct {
  const char *path;    /* names the object in errors */
  const bd_json *root; /* NULL for a file that is absent: every read then gives its fallback */
  bd_status status;
} bd_settings;

/* A value that a setting may have, and what it stands for. A table of them ends with a NULL name. */
typedef struct {
  const char *name;
  int value;
} bd_choice;

/* `path` may be NULL, for a file that is absent. */
bd_status bd_settings_read(bd_arena *arena, const char *path, bd_settings *out);

/* Records the message after the path, unless there is an error already. */
void bd_settings_fail(bd_settings *settings, const char *format, ...) BD_PRINTF(2);

/* NULL if the key is absent or null, or after recording that it has another type. */
const bd_json *bd_settings_get(bd_settings *settings, const char *key, bd_json_type type);

/* Never NULL: after recording that the key is absent or has another type, it gives a value that is empty. */
const bd_json *bd_settings_require(bd_settings *settings, const char *key, bd_json_type type);

/* Null is false, as in Python. */
bool bd_settings_flag(bd_settings *settings, const char *key, bool fallback);

/* Null leaves `flag` as it is, as does a key that is absent. */
void bd_settings_update_flag(bd_settings *settings, const char *key, bool *flag);

/* `value` may be NULL. */
bool bd_is_whole_number(const bd_json *value, int64_t smallest, int64_t largest);

/* A whole number from 1 to `largest`. Null is allowed only where the fallback is 0. */
int bd_settings_size(bd_settings *settings, const char *key, int fallback, int largest);

/* A limit on length, or 0 for none. transformers writes 1e30 for "unlimited", which gives INT_MAX. */
int bd_settings_limit(bd_settings *settings, const char *key);

/* `value`, which may be NULL, as an id below BD_MAX_IDS, or 0 after recording that `owner` has none. */
int32_t bd_settings_as_id(bd_settings *settings, const char *owner, const bd_json *value);

/* `value` as a C string, or "" after recording that `what` is none. */
const char *bd_settings_as_string(bd_settings *settings, const char *what, const bd_json *value);

const char *bd_settings_string(bd_settings *settings, const char *key, const char *fallback);

/* The value of the choice called `name`, or the first one's after recording that there is none. */
int bd_settings_choose(bd_settings *settings, const char *what, const char *name, const bd_choice *choices);

/* Refuses a string other than `only`. */
void bd_settings_expect(bd_settings *settings, const char *key, const char *only);

/* Refuses a setting that is there and is not null, false or empty. */
void bd_settings_refuse(bd_settings *settings, const char *key);

/* Refuses, in that way, every setting but those in `known`, which ends with NULL. */
void bd_settings_refuse_others(bd_settings *settings, const char *const *known);

/* The object under `key`, for the same reads. Hand it back with bd_settings_leave. */
bd_settings bd_settings_enter(bd_settings *settings, const char *key);
void bd_settings_leave(bd_settings *settings, const bd_settings *inner);
