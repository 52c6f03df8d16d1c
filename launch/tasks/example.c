#include <string.h>

#include "launch/tasks/tasks.h"

#define SPAN "\"start\":0,\"end\":0"
#define SCORE "\"score\":0.5"

/* The others read a text in windows. `answer` does too, but may cut its question. */
static bool may_truncate(const bd_model *model) {
  return model->task != BD_TAG && !(model->task == BD_EMBED && model->stride);
}

bd_status bd_example_record(bd_arena *arena, const bd_model *model, const char **out) {
  static const char *const members[BD_TASKS] = {
      [BD_EMBED] = "",
      [BD_FILL_MASK] = ",\"masks\":[[{\"token\":\"\",\"token_id\":0," SCORE "}]]",
      [BD_CLASSIFY] = ",\"label\":\"\"," SCORE,
      [BD_RERANK] = "," SCORE,
      [BD_TAG] = ",\"entities\":[{\"label\":\"\",\"text\":\"\"," SPAN "," SCORE "}]",
      [BD_ANSWER] = ",\"answer\":\"\"," SPAN "," SCORE,
      [BD_TOKENIZE] = ",\"input_ids\":[0]",
  };
  const bd_config *c = &model->checkpoint->config;
  bd_buffer json = {0};
  bd_buffer_printf(&json, "{\"row\":0%s", members[model->task]);
  if (model->task == BD_EMBED && model->stride) BD_APPEND(&json, "," SPAN);
  if (model->per_token) BD_APPEND(&json, ",\"token_id\":0");
  if (model->embedding.sparse) BD_APPEND(&json, ",\"indices\":[0],\"values\":[0.5]");
  for (int i = 0; model->task == BD_CLASSIFY && i < c->labels; i++) {
    bd_buffer_printf(&json, "%s", i ? "," : ",\"scores\":{");
    bd_json_append_string(&json, (bd_text){c->label_names[i], strlen(c->label_names[i])});
    bd_buffer_printf(&json, ":0.5%s", i + 1 < c->labels ? "" : "},\"logits\":[0.5]");
  }
  if (may_truncate(model)) BD_APPEND(&json, ",\"truncated\":false");
  bd_status status = bd_buffer_status(&json);
  if (status == BD_OK) status = bd_arena_printf(arena, out, "%.*s}", (int)json.size, json.data);
  bd_buffer_free(&json);
  return status;
}
