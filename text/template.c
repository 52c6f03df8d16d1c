#include "text/template.h"

#include <string.h>

#include "text/fields.h"

static bd_status read_special_token(const bd_json *processor, const bd_json *piece, bd_template *out) {
  const bd_json *name, *ids;
  BD_CHECK(bd_field_required(piece, "id", BD_JSON_STRING, &name));
  const bd_json *token = bd_json_member(bd_json_member(processor, "special_tokens"), name->string.data);
  if (!token) return bd_fail(BD_ERR_MODEL, "special_tokens lacks %s", name->string.data);
  BD_CHECK(bd_field_required(token, "ids", BD_JSON_ARRAY, &ids));
  BD_JSON_EACH (id, ids) {
    if (out->count == BD_TEMPLATE_MOST_IDS)
      return bd_fail(BD_ERR_MODEL, "more than %d special tokens are not supported", BD_TEMPLATE_MOST_IDS);
    BD_CHECK(bd_field_id(id, name->string.data, &out->ids[out->count++]));
  }
  return BD_OK;
}

static bd_status read_template_processing(const bd_json *processor, bd_template *out) {
  const bd_json *single;
  BD_CHECK(bd_field_required(processor, "single", BD_JSON_ARRAY, &single));
  int texts = 0;
  BD_JSON_EACH (piece, single) {
    const bd_json *sequence = bd_json_member(piece, "Sequence"), *special = bd_json_member(piece, "SpecialToken");
    const bd_json *segment;
    BD_CHECK(bd_field_required(sequence ? sequence : special, "type_id", BD_JSON_NUMBER, &segment));
    if (segment->number != 0) return bd_fail(BD_ERR_MODEL, "type_id %g in single is not supported", segment->number);
    if (!sequence) {
      BD_CHECK(read_special_token(processor, special, out));
      continue;
    }
    out->leading = out->count;
    texts++;
  }
  return texts == 1 ? BD_OK : bd_fail(BD_ERR_MODEL, "single has the text %d times, not once", texts);
}

static bd_status read_bert_processing(const bd_json *processor, bd_template *out) {
  static const char *const keys[] = {"cls", "sep"};
  int32_t ids[BD_COUNT(keys)];
  for (size_t i = 0; i < BD_COUNT(keys); i++) {
    const bd_json *pair;
    BD_CHECK(bd_field_required(processor, keys[i], BD_JSON_ARRAY, &pair));
    BD_CHECK(bd_field_id(pair->count == 2 ? pair->first->next : NULL, keys[i], &ids[i]));
  }
  *out = bd_template_between(ids[0], ids[1]);
  return BD_OK;
}

bd_status bd_template_read(const bd_json *processor, bd_template *out) {
  *out = (bd_template){0};
  if (!processor) return BD_OK;
  const bd_json *type;
  BD_CHECK(bd_field_required(processor, "type", BD_JSON_STRING, &type));
  if (strcmp(type->string.data, "TemplateProcessing") == 0) return read_template_processing(processor, out);
  if (strcmp(type->string.data, "BertProcessing") == 0) return read_bert_processing(processor, out);
  return bd_fail(BD_ERR_MODEL, "%s is not supported, only TemplateProcessing and BertProcessing", type->string.data);
}

void bd_template_apply(const bd_template *template, int32_t *ids, int count) {
  for (int i = 0; i < template->count; i++) ids[i < template->leading ? i : count + i] = template->ids[i];
}
