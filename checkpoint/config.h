/* What a model folder says about itself. Whatever is not implemented is refused by name when the folder is read. */
#pragma once

#include "kernels/operations.h"

/* From config.json. */
typedef struct {
  int layers, hidden, heads, inner, vocabulary, positions, token_types;
  float norm_epsilon;
  bd_activation activation;
  bool tied_embeddings;
} bd_config;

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

/* How token states become one vector. A plain transformers folder means mean pooling alone. */
typedef struct {
  bd_pooling pooling[BD_POOLING_MODES];
  int pooling_count;
  bool pool_prompt;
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
