/* A layer states its formula and the placement of its weights. It names no rank and no collective.
 * Weights have transformers' names, within the scope that the layer is given. */
#pragma once

#include "bert_dist/layers.h"
#include "checkpoint/config.h"
#include "layers/batch.h"

/* The names of a sublayer's norm, of its first product and of its last. */
typedef struct {
  const char *norm, *in, *out;
  bool has_bias;
} bd_sublayer;

/* out(norm(activation(dense(x)))). Parts without a name are absent; with no `out`, the family has no such head. */
typedef struct {
  const char *dense;
  bd_activation activation;
  const char *norm, *out;
  bool no_dense_bias, no_out_bias;
  int width; /* that `dense` gives; 0 for the hidden size */
} bd_head;

/* What sets a family apart: its formula's choices, and what it calls its weights. What has no name is absent. */
typedef struct bd_architecture {
  const bd_config *config;
  const char *words, *positions, *types, *embedding_norm;
  const char *embedding_projection; /* from the tables' width to the hidden size */
  const char *layers;               /* before a layer's number */
  bd_sublayer attention, feed_forward;
  const char *final_norm;

  bool pre_norm;                     /* a sublayer is x + f(norm(x)), not norm(x + f(x)) */
  bool no_first_norm;                /* the embeddings' norm stands in for the first layer's */
  bool rms, no_norm_bias;            /* of every norm */
  bool gated;                        /* feed_forward.in gives the activated half, and then the other */
  bool causal, unscaled;             /* attention looks only back; its scores are not divided by sqrt(head size) */
  bool fragile_in_bf16;              /* rare sentences go wrong in bf16, though no short row shows that */
  const char *relative_bias;         /* [buckets, heads], shared by all layers */
  const char *query_norm, *key_norm; /* within a layer: of each head, before the rotation */

  bd_head masked_lm;   /* its `out` is the table, unless that is tied */
  const char *lm_bias; /* a tensor's whole name */
  bd_head classifier, tagger, span_finder;
  bd_pooling classifier_pooling;

  bool narrow_vocabulary; /* its tables are bf16, whatever the scope's operands are */
} bd_architecture;

/* How the layers of one kind see positions. */
typedef struct {
  const bd_batch_inputs *packed;        /* NULL for states that are [batch, length, hidden] */
  bd_value rotary_table, relative_bias; /* these three only if packed */
  int reach;
  bd_value mask; /* these two only if not */
  bd_qkv_layout layout;
} bd_sight;

/* Gives x itself if there is no `name`. */
bd_value bd_norm(bd_scope s, const bd_architecture *a, const char *name, bd_value x);

/* softmax(Q K^T / sqrt(head size) + bias) V, with each rank's own heads */
bd_value bd_attend(bd_scope s, const bd_architecture *a, bd_value x, const bd_sight *v);

/* activation(x W^T + b), times a second such product if gated, with each rank's own columns */
bd_value bd_widen(bd_scope s, const bd_architecture *a, bd_value x);

/* x + dense(branch), where each rank holds some of the branch's columns, and then any post-norm. x may be 0. */
bd_value bd_rejoin(bd_scope s, const bd_architecture *a, const bd_sublayer *sublayer, bd_value x, bd_value branch);

/* [vocabulary, the tables' width], split by rows. */
bd_value bd_vocabulary_table(bd_scope s, const bd_config *c, const char *name);

/* fp32 [longest, head size]: the cosines and then the sines of each position's angles. */
bd_value bd_rotary_table(bd_scope s, const bd_config *c, float theta, int longest);

/* fp32 [heads, 2 * longest - 1]: T5's bias for each distance, from its stored bias for each bucket of distances. */
bd_value bd_relative_bias_table(bd_scope s, const bd_config *c, const char *name, int longest);

/* norm(words[id] + types[type] + positions[position]), and then any projection */
bd_value bd_embed_tokens(bd_scope s, const bd_architecture *a, bd_value words, const bd_batch_inputs *batch);

/* All layers, spread over the stages, and the final norm. `wanted` is as below. */
bd_value bd_encoder_layers(bd_scope s, const bd_architecture *a, bd_value x, const bd_sight *global,
                           const bd_sight *local, bd_value wanted);

/* The last layer's states, [tokens, hidden], from the table `words`. With `wanted`, gives only those tokens' rows,
 * and spares the others all work after the last attention. */
bd_value bd_encode(bd_scope s, const bd_architecture *a, bd_value words, const bd_batch_inputs *batch, bd_value wanted);

/* norm(activation(dense(x))), or x if the head has no `dense`. */
bd_value bd_transform(bd_scope s, const bd_architecture *a, const bd_head *head, bd_value x);

/* The masked-LM head's last step. */
typedef struct {
  bd_scope scope;
  bd_value table, bias;
} bd_decoder;

bd_decoder bd_decoder_of(bd_scope s, const bd_architecture *a, bd_value table);

/* x table^T + bias, split as the table's rows are. */
bd_value bd_decode(bd_decoder d, bd_value x);

/* The heads below each build the encoder, and give fp32 results. */

/* [sequences, width]. `prompt_tokens` is how many tokens at a sequence's start belong to a prompt. */
bd_value bd_sentence_embeddings(bd_scope s, const bd_architecture *a, const bd_embedding_config *e,
                                const bd_batch_inputs *batch, int prompt_tokens);

/* [tokens, hidden] */
bd_value bd_token_embeddings(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch);

/* SPLADE's [sequences, vocabulary]. */
bd_value bd_sparse_embeddings(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch);

/* The likeliest tokens at the batch's masks. */
bd_ranking bd_fill_masks(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch, int top_k);

/* Logits, [sequences, labels]. */
bd_value bd_classify_sequences(bd_scope s, const bd_architecture *a, const bd_batch_inputs *batch);

/* Logits, [tokens, labels]. */
bd_value bd_classify_tokens(bd_scope s, const bd_architecture *a, const bd_head *head, int labels,
                            const bd_batch_inputs *batch);
