/* A checkpoint with the user's settings, on its way to being one rank's running share. Each step is optional after
 * the first: `tokenize` only opens, and `plan` does not load. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "dist/messages.h"
#include "layers/layers.h"
#include "model/session.h"

/* A batch has room for one sequence in this many tokens, and for one mask. */
enum { BD_FEWEST_MEAN_TOKENS = 4, BD_TOKENS_PER_MASK = 16 };

/* How a replica shares the model out. */
typedef struct {
  int tp, pp;
  bool splits_tokens; /* sequence parallelism */
  bool overlaps;      /* a batch runs as two halves, of which one communicates while the other computes */
} bd_layout;

typedef struct {
  bd_batch batch;
  bd_outbox copies; /* on their way to the replica's other ranks */
} bd_queued_batch;

typedef struct {
  bd_task task;
  bd_arena arena;
  bd_checkpoint *checkpoint;
  bd_architecture architecture;
  bool stores_words_in_bf16;

  /* The checkpoint's settings, overridden by options. */
  int max_length, top_k;
  int stride; /* between windows; 0 for none or, in `answer`, for the usual overlap */
  bd_scoring scoring;
  bd_embedding_config embedding;
  bool per_token;
  bool normalize_after_cut; /* vectors are cut to embedding.dimensions first */
  bd_text prompt;
  int prompt_tokens; /* with the special tokens before it */

  bd_layout layout;
  bd_mesh mesh;
  const char *mesh_reason;
  int64_t batch_tokens;  /* a longer row is a batch of its own */
  bd_sizes batch_bounds; /* the same on any mesh, whereas the program rounds its own up */
  bd_graph graph;
  bd_batch_inputs inputs;
  bd_program program;

  bd_group replica;
  bd_links links;
  struct {
    bd_queued_batch *batches; /* a ring */
    int capacity, oldest, count;
    bd_results results[2];
    int turn;        /* which of those the oldest batch fills */
    bool is_running; /* The oldest is already queued on the device. */
  } queue;
  struct {
    const bd_session *session; /* NULL once it has passed, or if none is wanted */
    bd_sequences batch;        /* Meanwhile the queue holds this one alone. */
  } self_check;
  uint64_t weights_hash; /* the same on any mesh */
} bd_model;

/* Collective. `task` is one of the jobs. Close the model also after a failure. */
bd_status bd_model_open(bd_model *model, const bd_session *session, bd_task task, bool with_weights);

/* Local, and a part of opening. Applies the options to the checkpoint's settings. */
bd_status bd_model_configure(bd_model *model, const bd_model_options *options);

/* Fails unless the model's length and token types suit a single text, or a pair. */
bd_status bd_model_check_frame(const bd_model *model, bool pair);

/* Whether the model has enough heads and layers for a layout, and `ranks` make whole replicas of it. */
bool bd_model_can_split(const bd_model *model, int ranks, int tp, int pp);

/* Local. Compiles the share of `rank` among `ranks`, for model->batch_tokens, in place of any earlier one. */
bd_status bd_model_compile_share(bd_model *model, const bd_session *session, int ranks, int rank, bd_layout layout);

/* Collective. Compiles the same share again, after the back end has changed its paths. */
bd_status bd_model_recompile(bd_model *model, const bd_session *session);

/* Collective. Chooses a mesh of `ranks`, and compiles this rank's share, for batches of `exact_tokens` or,
 * if that is 0, of a size that suits the options, the device and its memory. */
bd_status bd_model_compile(bd_model *model, bd_session *session, int ranks, int64_t exact_tokens);

/* Collective. */
bd_status bd_model_load(bd_model *model, const bd_session *session);

/* Collective. Loads it for results that somebody will use: a GPU takes its qualified paths, and checks its first rows.
 */
bd_status bd_model_deploy(bd_model *model, const bd_session *session);

/* Collective. Frees the share, and keeps the checkpoint for another. */
void bd_model_unload(bd_model *model);

void bd_model_close(bd_model *model);

/* The token to predict, or -1 if the task predicts none. */
int32_t bd_model_mask_id(const bd_model *model);

/* The number of values in an embedding, once compiled. */
int64_t bd_model_width(const bd_model *model);

/* The most tokens that a row can have. */
static inline int bd_longest_row(const bd_config *c) { return c->positions - c->first_position; }
