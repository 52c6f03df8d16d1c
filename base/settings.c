#include "base/settings.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bd_status bd_settings_read(bd_arena *arena, const char *path, bd_settings *out) {
  *out = (bd_settings){.path = path};
  if (!path) return BD_OK;
  const bd_status status = bd_json_read(arena, path, &out->root);
  if (status != BD_OK) return status == BD_ERR_INPUT ? BD_ERR_MODEL : status;
  if (out->root->type != BD_JSON_OBJECT)
    bd_settings_fail(out, "expected an object, found %s", bd_json_type_name(out->root->type));
  return out->status;
}

void bd_settings_fail(bd_settings *settings, const char *format, ...) {
  if (settings->status != BD_OK) return;
  char reason[BD_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  settings->status = bd_fail(BD_ERR_MODEL, "%s: %s", settings->path, reason);
}

static bool has_type(bd_settings *settings, const char *what, const bd_json *value, bd_json_type type) {
  if (value && value->type == type) return true;
  bd_settings_fail(settings, "%s must be %s, but is %s", what, bd_json_type_name(type),
                   value ? bd_json_type_name(value->type) : "missing");
  return false;
}

const bd_json *bd_settings_get(bd_settings *settings, const char *key, bd_json_type type) {
  const bd_json *value = bd_json_member(settings->root, key);
  return value && value->type != BD_JSON_NULL && has_type(settings, key, value, type) ? value : NULL;
}

const bd_json *bd_settings_require(bd_settings *settings, const char *key, bd_json_type type) {
  static const bd_json empty = {.string = {"", 0}};
  const bd_json *value = bd_settings_get(settings, key, type);
  if (!value) bd_settings_fail(settings, "%s is missing", key);
  return value ? value : &empty;
}

bool bd_settings_flag(bd_settings *settings, const char *key, bool fallback) {
  if (!bd_json_member(settings->root, key)) return fallback;
  const bd_json *value = bd_settings_get(settings, key, BD_JSON_BOOL);
  return value && value->boolean;
}

void bd_settings_update_flag(bd_settings *settings, const char *key, bool *flag) {
  const bd_json *value = bd_settings_get(settings, key, BD_JSON_BOOL);
  if (value) *flag = value->boolean;
}

bool bd_is_whole_number(const bd_json *value, int64_t smallest, int64_t largest) {
  return value && value->type == BD_JSON_NUMBER && value->number >= (double)smallest &&
         value->number <= (double)largest && value->number == floor(value->number);
}

int bd_settings_size(bd_settings *settings, const char *key, int fallback, int largest) {
  const bd_json *value = bd_json_member(settings->root, key);
  if (!value || (value->type == BD_JSON_NULL && !fallback) || !has_type(settings, key, value, BD_JSON_NUMBER))
    return fallback;
  if (bd_is_whole_number(value, 1, largest)) return (int)value->number;
  bd_settings_fail(settings, "%s must be a whole number from 1 to %d, but is %.*s", key, largest,
                   (int)value->source.size, value->source.data);
  return fallback;
}

int bd_settings_limit(bd_settings *settings, const char *key) {
  const bd_json *value = bd_settings_get(settings, key, BD_JSON_NUMBER);
  return value && value->number > INT_MAX ? INT_MAX : bd_settings_size(settings, key, 0, INT_MAX);
}

int32_t bd_settings_as_id(bd_settings *settings, const char *owner, const bd_json *value) {
  if (bd_is_whole_number(value, 0, BD_MAX_IDS - 1)) return (int32_t)value->number;
  bd_settings_fail(settings, "the id of %s is not a whole number from 0 to %d", owner, BD_MAX_IDS - 1);
  return 0;
}

const char *bd_settings_as_string(bd_settings *settings, const char *what, const bd_json *value) {
  if (!has_type(settings, what, value, BD_JSON_STRING)) return "";
  if (strlen(value->string.data) == value->string.size) return value->string.data;
  bd_settings_fail(settings, "%s holds a NUL character", what);
  return "";
}

const char *bd_settings_string(bd_settings *settings, const char *key, const char *fallback) {
  const bd_json *value = bd_settings_get(settings, key, BD_JSON_STRING);
  return value ? bd_settings_as_string(settings, key, value) : fallback;
}

int bd_settings_choose(bd_settings *settings, const char *what, const char *name, const bd_choice *choices) {
  for (const bd_choice *choice = choices; choice->name; choice++)
    if (strcmp(choice->name, name) == 0) return choice->value;
  bd_buffer names = {0};
  for (const bd_choice *choice = choices; choice->name; choice++)
    bd_buffer_printf(&names, "%s%s", choice == choices ? "" : ", ", choice->name);
  bd_settings_fail(settings, "%s \"%s\" is not supported (supported: %.*s)", what, name, (int)names.size, names.data);
  bd_buffer_free(&names);
  return choices->value;
}

void bd_settings_expect(bd_settings *settings, const char *key, const char *only) {
  bd_settings_choose(settings, key, bd_settings_string(settings, key, only), (const bd_choice[]){{only, 0}, {0}});
}

void bd_settings_refuse(bd_settings *settings, const char *key) {
  const bd_json *value = bd_json_member(settings->root, key);
  if (!value || value->type == BD_JSON_NULL) return;
  const bool is_container = value->type == BD_JSON_ARRAY || value->type == BD_JSON_OBJECT;
  if (is_container ? value->count > 0 : value->type != BD_JSON_BOOL || value->boolean)
    bd_settings_fail(settings, "%s is not supported", key);
}

void bd_settings_refuse_others(bd_settings *settings, const char *const *known) {
  BD_JSON_EACH (member, settings->root) {
    const char *const *key = known;
    while (*key && strcmp(*key, member->key.data) != 0) key++;
    if (!*key) bd_settings_refuse(settings, member->key.data);
  }
}

bd_settings bd_settings_enter(bd_settings *settings, const char *key) {
  const bd_json *inner = bd_settings_get(settings, key, BD_JSON_OBJECT);
  return (bd_settings){key, inner, settings->status};
}

void bd_settings_leave(bd_settings *settings, const bd_settings *inner) {
  if (inner->status != BD_OK) bd_settings_fail(settings, "%s", bd_error());
}
