#include "text/template.h"

static void read_special_token(bd_settings *processor, const char *name, bd_template *out) {
  bd_settings token = {name, bd_json_member(bd_json_member(processor->root, "special_tokens"), name),
                       processor->status};
  if (!token.root) {
    bd_settings_fail(processor, "special_tokens lacks %s", name);
    return;
  }
  const bd_json *ids = bd_settings_require(&token, "ids", BD_JSON_ARRAY);
  bd_settings_leave(processor, &token);
  BD_JSON_EACH (id, ids) {
    if (out->count < BD_TEMPLATE_MOST_IDS)
      out->ids[out->count++] = bd_settings_as_id(processor, name, id);
    else
      bd_settings_fail(processor, "more than %d special tokens are not supported", BD_TEMPLATE_MOST_IDS);
  }
}

static bd_template read_template_processing(bd_settings *processor) {
  bd_template template = {0};
  int texts = 0;
  BD_JSON_EACH (item, bd_settings_require(processor, "single", BD_JSON_ARRAY)) {
    const bd_json *sequence = bd_json_member(item, "Sequence");
    bd_settings piece = {"single", sequence ? sequence : bd_json_member(item, "SpecialToken"), processor->status};
    const double segment = bd_settings_require(&piece, "type_id", BD_JSON_NUMBER)->number;
    const char *name = sequence ? NULL : bd_settings_require(&piece, "id", BD_JSON_STRING)->string.data;
    bd_settings_leave(processor, &piece);
    if (segment != 0) bd_settings_fail(processor, "type_id %g in single is not supported", segment);
    if (name) {
      read_special_token(processor, name, &template);
    } else {
      template.leading = template.count;
      texts++;
    }
  }
  if (texts != 1) bd_settings_fail(processor, "single has the text %d times, not once", texts);
  return template;
}

/* BertProcessing states a token as its spelling and its id. */
static int32_t paired_id(bd_settings *processor, const char *key) {
  const bd_json *pair = bd_settings_require(processor, key, BD_JSON_ARRAY);
  return bd_settings_as_id(processor, key, pair->count == 2 ? pair->first->next : NULL);
}

bd_template bd_template_read(bd_settings *processor) {
  enum { TEMPLATE, BERT };
  static const bd_choice types[] = {{"TemplateProcessing", TEMPLATE}, {"BertProcessing", BERT}, {0}};
  if (!processor->root) return (bd_template){0};
  const char *type = bd_settings_require(processor, "type", BD_JSON_STRING)->string.data;
  if (bd_settings_choose(processor, "type", type, types) == TEMPLATE) return read_template_processing(processor);
  const int32_t first = paired_id(processor, "cls");
  return bd_template_between(first, paired_id(processor, "sep"));
}

void bd_template_apply(const bd_template *template, int32_t *ids, int count) {
  for (int i = 0; i < template->count; i++) ids[i < template->leading ? i : count + i] = template->ids[i];
}
