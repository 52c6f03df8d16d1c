/* How a user wants a model to run. */
#pragma once

#include "base/common.h"

typedef enum { BD_EMBED, BD_FILL_MASK, BD_CLASSIFY, BD_RERANK, BD_TAG, BD_ANSWER, BD_TOKENIZE, BD_TASKS } bd_task;

typedef enum { BD_UNSET, BD_YES, BD_NO } bd_answer;

/* What was not given is 0 or NULL. A choice among words is kept as its word. */
typedef struct {
  const char *name, *device, *dtype;
  int64_t tp, pp, threads, max_batch_tokens, max_length, rank_megabytes;
  const char *goal;
  bd_answer split_tokens, overlap;

  const char *pooling, *prompt, *prompt_name, *activation;
  bool sparse, reads_pairs;
  bd_answer normalize;
  int64_t dimensions, window, stride, top_k;
} bd_model_options;

/* "embed", "fill-mask" and so on. */
const char *bd_task_name(bd_task task);

/* The task with this name, or BD_EMBED for none. */
bd_task bd_task_named(const char *name);

/* Whether a choice was given as `word`. */
bool bd_chose(const char *choice, const char *word);

static inline bool bd_is_auto(const bd_model_options *o) { return !o->dtype || bd_chose(o->dtype, "auto"); }
