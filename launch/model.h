/* A checkpoint with the user's settings, on its way to being one rank's running share. Each step is optional after
 * the first: `tokenize` only opens, and `plan` does not load. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "launch/session.h"
#include "layers/batch.h"

/* A batch has room for one sequence in this many tokens. */
enum { BD_FEWEST_MEAN_TOKENS = 4 };

typedef struct {
  bd_command task;
  bd_arena arena;
  bd_checkpoint *checkpoint;

  /* The checkpoint's settings, overridden by options. */
  int max_length, top_k;
  
  bd_embedding_config embedding;
  bool normalize_after_cut; /* vectors are cut to embedding.dimensions first */
  bd_text prompt;
  int prompt_tokens; /* with the special tokens before it */
  struct {
    const int32_t *ids; /* the prompt and the special tokens, between which a window's text goes */
    int before, after;
  } frame;
  int stride; /* between windows, or 0 for none */

  bd_mesh mesh;
  const char *mesh_reason;
  int64_t batch_tokens; /* a longer row is a batch of its own */
  bd_graph graph;
  bd_batch_inputs inputs;
  bd_program program;

  bd_group replica;
  bd_collectives *collectives;
  uint64_t weights_hash; /* the same on any mesh */
} bd_model;

/* Collective. `task` is BD_EMBED, BD_FILL_MASK or BD_TOKENIZE. Close the model also after a failure. */
bd_status bd_model_open(bd_model *model, const bd_session *session, bd_command task, bool with_weights);

/* Collective. Chooses a mesh of `ranks` and compiles this rank's share, for batches of `batch_tokens` or, if that is 0,
 * of a size that suits the device. */
bd_status bd_model_compile(bd_model *model, const bd_session *session, int ranks, int64_t batch_tokens);

/* Collective. */
bd_status bd_model_load(bd_model *model, const bd_session *session);

void bd_model_close(bd_model *model);

/* The token to predict, or -1 if the task predicts none. */
int32_t bd_model_mask_id(const bd_model *model);

/* The number of values in an embedding, once compiled. */
int64_t bd_model_width(const bd_model *model);
