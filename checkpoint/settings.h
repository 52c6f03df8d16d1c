/* Typed reads from a JSON object of settings. It keeps its first error, so a series of reads needs one check. */
#pragma once

#include "base/json.h"

/* No width in a model is larger, so that a few of them side by side fit an int, and a row fits a small buffer. */
enum { BD_MAX_WIDTH = 1 << 19 };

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

/* Null is false, as in Python. */
bool bd_settings_flag(bd_settings *settings, const char *key, bool fallback);

/* A whole number from 1 to `largest`. Null is allowed only where the fallback is 0. */
int bd_settings_size(bd_settings *settings, const char *key, int fallback, int largest);

/* A limit on length, or 0 for none. transformers writes 1e30 for "unlimited", which gives INT_MAX. */
int bd_settings_limit(bd_settings *settings, const char *key);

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
