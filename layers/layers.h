/* A layer states its formula and the placement of its weights. It names no rank and no collective.
 * Weights have transformers' names, within the scope that the layer is given. */
#pragma once

#include "checkpoint/config.h"
#include "layers/batch.h"

/* x W^T + b. W is [out, in], so BD_S0 splits the outputs and BD_S1 the inputs. */
bd_value bd_dense(bd_scope s, bd_value x, bd_dim out, bd_sbp placement);

bd_value bd_norm(bd_scope s, const bd_config *c, bd_value x);

/* [vocabulary, hidden], split by rows. */
bd_value bd_vocabulary_table(bd_scope s, const bd_config *c);

bd_value bd_embeddings(bd_scope s, const bd_config *c, bd_value words, const bd_batch_inputs *batch);
bd_value bd_self_attention(bd_scope s, const bd_config *c, bd_value x, const bd_batch_inputs *batch);
bd_value bd_feed_forward(bd_scope s, const bd_config *c, bd_value x);

/* One fp32 vector for each sequence. `prompt_tokens` is how many tokens at its start belong to a prompt. */
bd_value bd_sentence_embedding(bd_scope s, const bd_embedding_config *e, bd_value x, const bd_batch_inputs *batch,
                               int prompt_tokens);

typedef struct {
  bd_value table; /* from bd_vocabulary_table: the embeddings' own, if tied */
  bool has_transform, has_bias;
  int top_k;
} bd_lm_head_config;

/* The likeliest tokens at the batch's masks. */
bd_ranking bd_lm_head(bd_scope s, const bd_config *c, const bd_lm_head_config *head, bd_value x,
                      const bd_batch_inputs *batch);
