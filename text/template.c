#include "text/template.h"

#include <string.h>

#include "text/stage.h"

const bd_layout bd_bert_layout = {{"<A>", "<A>:B>"}}, bd_roberta_layout = {{"<A>", "<A>>B>"}},
                bd_t5_layout = {{"A>", "A>B>"}};
static const bd_layout bare_layout = {{"A", "A:B"}};

static void add_special(bd_template *template, bool pair, int32_t id, int32_t type) {
  bd_form *form = &template->forms[pair];
  bd_frame *frame = &form->frame;
  (!form->texts ? &frame->before : form->texts > pair ? &frame->after : &frame->between)->count++;
  form->ids[form->count] = id;
  form->types[form->count++] = template->has_types ? type : 0;
}

static void add_text(bd_template *template, bool pair, int32_t type) {
  bd_form *form = &template->forms[pair];
  *(form->texts++ ? &form->frame.second_type : &form->frame.first_type) = template->has_types ? type : 0;
}

static void finish_form(bd_form *form) {
  bd_specials *const parts[] = {&form->frame.before, &form->frame.between, &form->frame.after};
  for (size_t i = 0, start = 0; i < BD_COUNT(parts); start += parts[i++]->count)
    *parts[i] = (bd_specials){form->ids + start, form->types + start, parts[i]->count};
}

void bd_template_lay_out(bd_template *template, const bd_layout *layout, int32_t opening, int32_t closing) {
  for (int pair = 0; pair < 2; pair++) {
    int32_t type = 0;
    for (const char *item = layout->forms[pair]; *item; item++) {
      if (*item == ':')
        type = 1;
      else if (*item == '<' || *item == '>')
        add_special(template, pair, *item == '<' ? opening : closing, type);
      else
        add_text(template, pair, type);
    }
    finish_form(&template->forms[pair]);
  }
}

static void read_special_token(bd_template *template, bool pair, bd_settings *processor, const char *name,
                               int32_t type) {
  bd_settings token = {name, bd_json_member(bd_json_member(processor->root, "special_tokens"), name),
                       processor->status};
  if (!token.root) {
    bd_settings_fail(processor, "special_tokens lacks %s", name);
    return;
  }
  const bd_json *ids = bd_settings_require(&token, "ids", BD_JSON_ARRAY);
  bd_settings_leave(processor, &token);
  BD_JSON_EACH (id, ids) {
    if (template->forms[pair].count < BD_TEMPLATE_MOST_IDS)
      add_special(template, pair, bd_settings_as_id(processor, name, id), type);
    else
      bd_settings_fail(processor, "more than %d special tokens are not supported", BD_TEMPLATE_MOST_IDS);
  }
}

static void read_form(bd_template *template, bool pair, bd_settings *processor) {
  const char *key = pair ? "pair" : "single";
  bd_form *form = &template->forms[pair];
  BD_JSON_EACH (item, bd_settings_require(processor, key, BD_JSON_ARRAY)) {
    const bd_json *sequence = bd_json_member(item, "Sequence");
    bd_settings piece = {key, sequence ? sequence : bd_json_member(item, "SpecialToken"), processor->status};
    const int32_t type = bd_settings_as_id(&piece, "a type", bd_settings_require(&piece, "type_id", BD_JSON_NUMBER));
    const char *name = bd_settings_require(&piece, "id", BD_JSON_STRING)->string.data;
    bd_settings_leave(processor, &piece);
    if (type && !pair) bd_settings_fail(processor, "type_id %d in single is not supported", type);
    if (sequence && strcmp(name, form->texts ? "B" : "A") != 0)
      bd_settings_fail(processor, "%s has the text %s out of order, which is not supported", key, name);
    if (sequence)
      add_text(template, pair, type);
    else
      read_special_token(template, pair, processor, name, type);
  }
  if (form->texts != 1 + pair) bd_settings_fail(processor, "%s has %d texts, not %d", key, form->texts, 1 + pair);
  finish_form(form);
}

/* BertProcessing and RobertaProcessing state a token as its spelling and its id. */
static int32_t paired_id(bd_settings *processor, const char *key) {
  const bd_json *pair = bd_settings_require(processor, key, BD_JSON_ARRAY);
  return bd_settings_as_id(processor, key, pair->count == 2 ? pair->first->next : NULL);
}

static void read_processor(void *context, bd_settings *processor) {
  enum { TEMPLATE, BERT, ROBERTA, BYTE_LEVEL };
  static const bd_choice types[] = {{"TemplateProcessing", TEMPLATE},
                                    {"BertProcessing", BERT},
                                    {"RobertaProcessing", ROBERTA},
                                    {"ByteLevel", BYTE_LEVEL},
                                    {0}};
  bd_template *template = context;
  const int type = bd_stage_type(processor, types);
  if ((type == ROBERTA || type == BYTE_LEVEL) && bd_settings_flag(processor, "trim_offsets", true)) {
    if (template->trims_offsets) bd_settings_fail(processor, "trimming offsets twice is not supported");
    template->trims_offsets = true;
    template->keeps_prefix_space = bd_settings_flag(processor, "add_prefix_space", true);
  }
  if (type == BYTE_LEVEL) return;
  if (template->forms->texts) bd_settings_fail(processor, "a second template is not supported");
  if (processor->status != BD_OK) return;
  if (type == TEMPLATE) {
    read_form(template, false, processor);
    read_form(template, true, processor);
  } else {
    const int32_t opening = paired_id(processor, "cls");
    bd_template_lay_out(template, type == BERT ? &bd_bert_layout : &bd_roberta_layout, opening,
                        paired_id(processor, "sep"));
  }
}

void bd_template_read(bd_template *template, bd_settings *file) {
  bd_stage_visit(file, "post_processor", "processors", read_processor, template);
  if (!template->forms->texts) bd_template_lay_out(template, &bare_layout, 0, 0);
}
