/* fill-mask, classify and rerank. */
#include <math.h>
#include <string.h>

#include "launch/tasks/tasks.h"

void bd_format_masks(bd_buffer *line, const bd_model *model, const bd_outcome *outcome, bd_buffer *scratch) {
  BD_APPEND(line, ",\"masks\":[");
  for (int64_t mask = 0, at = 0; mask < outcome->rows; mask++) {
    for (int i = 0; i < outcome->width; i++, at++) {
      scratch->size = 0;
      bd_tokenizer_decode_token(model->checkpoint->tokenizer, outcome->tokens[at], scratch);
      bd_buffer_printf(line, "%s{\"token\":", i ? "," : mask ? ",[" : "[");
      bd_json_append_string(line, (bd_text){scratch->data, scratch->size});
      bd_buffer_printf(line, ",\"token_id\":%d,\"score\":", outcome->tokens[at]);
      bd_json_append_float(line, outcome->values[at]);
      BD_APPEND(line, "}");
    }
    BD_APPEND(line, "]");
  }
  BD_APPEND(line, "]");
}

void bd_score(bd_scoring scoring, float *logits, int64_t count, int64_t stride) {
  float *const end = logits + count * stride, largest = -INFINITY;
  for (float *x = logits; scoring == BD_SIGMOID && x < end; x += stride) *x = 1 / (1 + expf(-*x));
  if (scoring != BD_SOFTMAX) return;
  double total = 0;
  for (float *x = logits; x < end; x += stride) largest = fmaxf(largest, *x);
  for (float *x = logits; x < end; x += stride) total += *x = expf(*x - largest);
  for (float *x = logits; x < end; x += stride) *x /= total;
}

static void append_label(bd_buffer *line, const bd_model *model, int64_t label) {
  const char *name = model->checkpoint->config.label_names[label];
  bd_json_append_string(line, (bd_text){name, strlen(name)});
}

void bd_format_labels(bd_buffer *line, const bd_model *model, const bd_outcome *outcome, bd_buffer *scratch) {
  float *scores = outcome->values;
  int64_t best = 0;
  for (int64_t label = 1; label < outcome->width; label++) best = scores[label] > scores[best] ? label : best;
  scratch->size = 0;
  bd_append_floats(scratch, scores, outcome->width);
  bd_score(model->scoring, scores, outcome->width, 1);

  BD_APPEND(line, ",\"label\":");
  append_label(line, model, best);
  BD_APPEND(line, ",\"score\":");
  bd_json_append_float(line, scores[best]);
  BD_APPEND(line, ",\"scores\":");
  for (int64_t label = 0; label < outcome->width; label++) {
    bd_buffer_append(line, label ? "," : "{", 1);
    append_label(line, model, label);
    BD_APPEND(line, ":");
    bd_json_append_float(line, scores[label]);
  }
  BD_APPEND(line, "},\"logits\":");
  bd_buffer_append(line, scratch->data, scratch->size);
}

void bd_format_relevance(bd_buffer *line, const bd_model *model, const bd_outcome *outcome) {
  bd_score(model->scoring, outcome->values, 1, 1);
  BD_APPEND(line, ",\"score\":");
  bd_json_append_float(line, *outcome->values);
}
