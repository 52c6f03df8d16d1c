/* What a model folder says about itself. Whatever is not implemented is refused by name when the folder is read. */
#pragma once

#include "kernels/operations.h"

/* What becomes of a classifier's logits. */
typedef enum { BD_SOFTMAX, BD_SIGMOID, BD_RAW } bd_scoring;

/* From config.json. What a family does not have is 0. */
typedef struct {
  int family; /* the id of its bd_family */
  int layers, hidden, inner, vocabulary, token_types;
  int heads, key_heads, head_size; /* key_heads equals heads unless they are grouped */
  float norm_epsilon;
  bd_activation activation;
  bool gated; /* T5's feed-forward; ModernBERT's and Qwen3's always are */
  bool tied_embeddings;
  int embedding_size; /* of the tables' rows, where that is not `hidden` */

  /* The position table's rows, or else the longest row that the model takes. RoBERTa and its kin count from
   * first_position, and give the padding token, whose id is one less, that id as its position. */
  int positions, first_position;
  int relative_buckets, relative_distance; /* T5's and MPNet's bias */
  struct {
    float theta;
    int reach; /* how far to either side a token attends; 0 for all the way */
  } global, local;
  const bool *local_layers; /* by layer, or NULL if all are global */

  struct {
    bool attention, feed_forward, norm, head, decoder;
  } has_bias; /* ModernBERT's and Qwen3's choices */

  /* Of a classifier or tagger. */
  int labels;
  const char *const *label_names;
  bool classifies_tokens;        /* the saved architecture is a tagger */
  bool classifies_sequences;     /* the saved architecture is a classifier; with neither, it is not known */
  bd_scoring scoring;            /* as the text-classification pipeline chooses */
  bd_scoring rerank_scoring;     /* as CrossEncoder chooses */
  bool states_rerank_scoring;    /* or else that is the default */
  const char *label_fault;       /* why id2label cannot name the labels, or NULL */
  bd_activation head_activation; /* ModernBERT's */
  bd_pooling head_pooling;       /* ModernBERT's */
} bd_config;

static inline int bd_table_width(const bd_config *c) { return c->embedding_size ? c->embedding_size : c->hidden; }

/* A sentence-transformers module after pooling. */
typedef struct {
  enum { BD_MODULE_DENSE, BD_MODULE_NORMALIZE } kind;
  const char *scope; /* a Dense module's tensors are `scope` + ".weight" and `scope` + ".bias" */
  int in, out;
  bool has_bias;
  bd_activation activation;
} bd_module;

typedef struct {
  const char *name, *text;
} bd_prompt;

/* How token states become one vector. With no Pooling module: their mean, or a causal LM's last token. */
typedef struct {
  bd_pooling pooling[BD_POOLING_MODES];
  int pooling_count;
  bool is_guessed;        /* No modules.json says how to embed. */
  bool has_chat_template; /* which sentence-transformers then puts around each text */
  bool pool_prompt;
  bool sparse;    /* a SPLADE folder: term weights in place of pooling */
  int most_terms; /* of those, keep only this many of the largest; 0 keeps all */
  const bd_module *modules;
  int module_count;
  const bd_prompt *prompts;
  int prompt_count;
  const char *default_prompt; /* its text, or NULL */
  int dimensions;             /* keep this many leading values; 0 keeps all */
} bd_embedding_config;

/* By sentence-transformers' name for it. False if there is none. */
bool bd_pooling_by_name(const char *name, bd_pooling *out);
const char *bd_pooling_name(bd_pooling pooling);

/* "query" and "document", which every embedding model has: they are empty unless it saved them. */
bool bd_is_standard_prompt(const char *name);
