/* What each task makes of the model's results. Each function appends members to a record's JSON line. */
#pragma once

#include "base/json.h"
#include "model/model.h"

/* One sequence, and the model's results for it. */
typedef struct {
  const int32_t *ids, *types;
  const bd_span *places; /* of each token, if the task needs them; `word` is negative outside the text */
  int length;
  float *values;         /* [rows, width], all finite: one row, or one for each token or mask */
  const int32_t *tokens; /* as `values`, for fill-mask */
  int64_t rows, width;
} bd_outcome;

#define BD_APPEND(buffer, literal) bd_buffer_append(buffer, literal, sizeof(literal) - 1)

void bd_format_ids(bd_buffer *line, const bd_outcome *outcome);
void bd_format_embedding(bd_buffer *line, const bd_model *model, const bd_outcome *outcome);
void bd_format_term_weights(bd_buffer *line, const bd_outcome *outcome);
void bd_format_masks(bd_buffer *line, const bd_model *model, const bd_outcome *outcome, bd_buffer *scratch);

/* These overwrite the logits. */
void bd_format_labels(bd_buffer *line, const bd_model *model, const bd_outcome *outcome, bd_buffer *scratch);
void bd_format_relevance(bd_buffer *line, const bd_model *model, const bd_outcome *outcome);

/* Adds this window's entities to `entities`. Overwrites the logits. Those of several windows need merging. */
void bd_find_entities(const bd_model *model, const bd_outcome *window, bd_buffer *entities);
void bd_merge_entities(bd_buffer *entities);
void bd_format_entities(bd_buffer *line, const bd_buffer *entities, bd_text text);

/* Adds this window's best spans to `candidates`. Overwrites the logits. */
void bd_find_answers(const bd_outcome *window, bd_buffer *candidates);
void bd_format_answer(bd_buffer *line, bd_buffer *candidates, bd_text context);

/* A record of this task in which every member shows its type. Embeddings are left out. */
bd_status bd_example_record(bd_arena *arena, const bd_model *model, const char **out);

void bd_append_floats(bd_buffer *line, const float *values, int64_t count);

/* Turns logits into scores, in place. They lie `stride` apart. */
void bd_score(bd_scoring scoring, float *logits, int64_t count, int64_t stride);
