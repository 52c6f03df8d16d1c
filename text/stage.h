/* A stage of tokenizer.json is absent, one step, or a Sequence of steps. */
#pragma once

#include <string.h>

#include "base/settings.h"

static inline bool bd_stage_is(const bd_json *step, const char *type) {
  const bd_json *stated = bd_json_member(step, "type");
  return stated && stated->type == BD_JSON_STRING && strcmp(stated->string.data, type) == 0;
}

static inline int bd_stage_type(bd_settings *step, const bd_choice *types) {
  return bd_settings_choose(step, "type", bd_settings_require(step, "type", BD_JSON_STRING)->string.data, types);
}

/* Reads each step of the stage under `key`, until one fails. A Sequence has its steps under `list`. */
static inline void bd_stage_visit(bd_settings *file, const char *key, const char *list,
                                  void (*read)(void *context, bd_settings *step), void *context) {
  bd_settings stage = bd_settings_enter(file, key);
  const bool is_sequence = bd_stage_is(stage.root, "Sequence");
  if (is_sequence) stage.root = bd_settings_require(&stage, list, BD_JSON_ARRAY)->first;
  for (; stage.root && stage.status == BD_OK; stage.root = is_sequence ? stage.root->next : NULL) read(context, &stage);
  bd_settings_leave(file, &stage);
}
