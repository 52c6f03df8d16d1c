/* What sentence-transformers adds to a model folder: modules.json and the settings of each module. */
#pragma once

#include "checkpoint/config.h"
#include "checkpoint/folder.h"

/* A module's subfolder, and what goes before the names of the tensors there to give its scope. */
typedef struct {
  const char *part, *prefix;
} bd_module_place;

typedef struct {
  const char *encoder_part;
  int max_length; /* 0 if it is left to the tokenizer */
  bool lower_case;
  bool states_rerank_scoring;
  bd_scoring rerank_scoring;
  bd_embedding_config embedding;
  const bd_module_place *places; /* one for each of embedding.modules */
} bd_sentence_model;

/* A folder that lists no Pooling module, or has no modules.json, gives a pooling_count of 0. */
bd_status bd_sentence_model_read(const bd_folder *folder, bd_sentence_model *out);

/* Checks that each Dense module takes as many values as it is given, and drops a truncate_dim that cuts nothing. */
bd_status bd_sentence_model_finish(const bd_folder *folder, bd_sentence_model *model, int hidden);
