/* Encoders park attention on a row's first delimiter, by giving it a few huge values. In a row of a word and a mark,
 * some hover between doing so and not, and rounding tips them. Change TRIAL_VERSION in trial.c with these rows. */
#include "model/trial_rows.h"

#include <stdio.h>
#include <string.h>

#include "model/sequences.h"

static const char *const words[] = {"No", "Yes", "OK", "Hi", "Why", "so", "I",  "A",  "the",
                                    "Ja", "Да",  "好", "1",  "9",   "12", "38", "100"};
static const char *const marks[] = {".", "?", "!", ")", "", ",", ":", " .", "...", "!!", "??", "。"};

/* With each of the first few marks, there is also a row that says it twice. */
enum {
  REPEATED_MARKS = 5,
  FORMS = BD_COUNT(marks) + REPEATED_MARKS,
  ROWS = BD_COUNT(words) * FORMS,
  LONGEST_TEXT = 32
};

static bd_text text_of(int row, char text[LONGEST_TEXT]) {
  const size_t form = row % FORMS;
  const char *word = words[row / FORMS], *mark = marks[form % BD_COUNT(marks)];
  int size = snprintf(text, LONGEST_TEXT, "%s%s", word, mark);
  if (form >= BD_COUNT(marks)) size += snprintf(text + size, LONGEST_TEXT - size, " %s%s", word, mark);
  return (bd_text){text, size};
}

/* Before or after the text's first token, by turns. `ids` has room for it. */
static void insert_mask(const bd_model *model, int row, int32_t *ids, int *count) {
  const int at = (int)bd_min(bd_tokenizer_frame(model->checkpoint->tokenizer, false)->before.count + row % 2, *count);
  memmove(ids + at + 1, ids + at, (*count - at) * sizeof *ids);
  ids[at] = bd_model_mask_id(model);
  ++*count;
}

static bd_status encode(const bd_model *model, int row, bd_buffer *scratch, int32_t *ids, int32_t *types, int *count) {
  const bd_tokenizer *tokenizer = model->checkpoint->tokenizer;
  const int limit = (int)bd_min(model->max_length, BD_LONGEST_TRIAL_ROW);
  const bool has_mask = model->task == BD_FILL_MASK;
  char first[LONGEST_TEXT], second[LONGEST_TEXT];
  bool truncated;
  if (model->task == BD_RERANK || model->task == BD_ANSWER)
    return bd_tokenize_pair(tokenizer, text_of(row, first), text_of(row * 5 % ROWS, second), scratch, ids, types, limit,
                            count, &truncated);
  BD_CHECK(bd_tokenize(tokenizer, text_of(row, first), scratch, ids, limit - has_mask, count, &truncated));
  if (has_mask) insert_mask(model, row, ids, count);
  return BD_OK;
}

bd_status bd_trial_rows(const bd_model *model, bd_arena *arena, bd_sequences *out) {
  int32_t *ids, *types, *positions, *offsets;
  BD_CHECK(BD_NEW(arena, ids, ROWS * BD_LONGEST_TRIAL_ROW));
  BD_CHECK(BD_NEW(arena, types, ROWS * BD_LONGEST_TRIAL_ROW));
  BD_CHECK(BD_NEW(arena, positions, ROWS * BD_LONGEST_TRIAL_ROW));
  BD_CHECK(BD_NEW(arena, offsets, ROWS + 1));
  *out = (bd_sequences){ids, types, positions, offsets, .count = 0};
  bd_buffer scratch = {0};
  bd_status status = BD_OK;
  for (int row = 0; row < ROWS; row++) {
    const int32_t start = offsets[out->count];
    int count;
    BD_TRY(encode(model, row, &scratch, ids + start, types + start, &count));
    bd_model_number(model, ids + start, count, positions + start);
    if (count) offsets[++out->count] = start + count;
  }
done:
  bd_buffer_free(&scratch);
  return status;
}
