#include "checkpoint/classifier.h"

#include <stdlib.h>

#include "checkpoint/names.h"

static bd_status name_label(bd_arena *arena, bd_settings *s, const bd_json *entry, int labels, const char **names) {
  char *end;
  const long id = strtol(entry->key.data, &end, 10);
  if (end == entry->key.data || *end || id < 0 || id >= labels || names[id])
    bd_settings_fail(s, "id2label must have the keys 0 to %d once each, but has \"%s\"", labels - 1, entry->key.data);
  else if (entry->type == BD_JSON_NUMBER)
    return bd_arena_printf(arena, &names[id], "%.*s", (int)entry->source.size, entry->source.data);
  else
    names[id] = bd_settings_as_string(s, "each of id2label", entry);
  return s->status;
}

/* As in transformers, a num_labels that disagrees with id2label wins, and the names are lost. */
static bd_status read_labels(bd_arena *arena, bd_settings *s, bd_config *c) {
  const bd_json *listed = bd_settings_get(s, "id2label", BD_JSON_OBJECT);
  const int named = listed ? (int)bd_min((int64_t)listed->count, BD_MAX_WIDTH) : 0;
  c->labels = bd_settings_size(s, "num_labels", 0, BD_MAX_WIDTH);
  if (!c->labels) c->labels = named ? named : 2;
  BD_CHECK(s->status);
  const char **names;
  BD_CHECK(BD_NEW(arena, names, c->labels));
  c->label_names = names;
  if (named == c->labels) {
    bd_settings naming = *s; /* Its faults stop only the tasks that name labels. */
    bd_status status = BD_OK;
    BD_JSON_EACH (entry, listed)
      if (status == BD_OK) status = name_label(arena, &naming, entry, c->labels, names);
    if (naming.status == BD_OK) return status;
    BD_CHECK(bd_arena_printf(arena, &c->label_fault, "%s", bd_error()));
  }
  for (int id = 0; id < c->labels; id++) BD_CHECK(bd_arena_printf(arena, &names[id], "LABEL_%d", id));
  return BD_OK;
}

bool bd_read_rerank_scoring(bd_settings *s, const char *key, bd_scoring *scoring) {
  static const bd_choice activations[] = {{"Sigmoid", BD_SIGMOID}, {"Identity", BD_RAW}, {0}};
  const char *name = bd_settings_string(s, key, NULL);
  if (name) *scoring = bd_settings_choose(s, key, bd_class_within("torch.nn.", name), activations);
  return name;
}

bd_status bd_classifier_read(bd_arena *arena, bd_settings *s, bd_config *c) {
  static const char single_label[] = "single_label_classification";
  static const bd_choice problems[] = {
      {single_label, BD_SOFTMAX}, {"multi_label_classification", BD_SIGMOID}, {"regression", BD_RAW}, {0}};
  BD_CHECK(read_labels(arena, s, c));
  c->classifies_tokens = bd_saved_as(s, "ForTokenClassification");
  c->classifies_sequences = bd_saved_as(s, "ForSequenceClassification");
  c->scoring = bd_settings_choose(s, "problem_type", bd_settings_string(s, "problem_type", single_label), problems);
  if (c->scoring == BD_SOFTMAX && c->labels == 1) c->scoring = BD_SIGMOID;

  c->rerank_scoring = c->labels == 1 ? BD_SIGMOID : BD_RAW;
  bd_settings saved = bd_settings_enter(s, "sentence_transformers");
  c->states_rerank_scoring = bd_read_rerank_scoring(&saved, "activation_fn", &c->rerank_scoring);
  bd_settings_leave(s, &saved);
  if (!c->states_rerank_scoring)
    c->states_rerank_scoring = bd_read_rerank_scoring(s, "sbert_ce_default_activation_function", &c->rerank_scoring);
  return s->status;
}
