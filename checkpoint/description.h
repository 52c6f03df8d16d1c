/* All that a model folder says, short of its vocabulary and its tensors. */
#pragma once

#include "checkpoint/family.h"
#include "checkpoint/folder.h"
#include "checkpoint/tensor_file.h"

typedef struct bd_weight_file {
  const char *path;
  const char *prefix; /* goes before the names of its tensors */
  bd_tensor_lister *list;
  const struct bd_weight_file *next;
} bd_weight_file;

typedef struct {
  const bd_family *family;
  bd_config config;
  bd_embedding_config embedding;
  int max_length;
  bool lower_case;
  const char *tokenizer_folder;
  const bd_weight_file *weight_files;
} bd_description;

/* Looks for the weights last, so that none is downloaded for a model that is refused. */
bd_status bd_describe(const bd_folder *folder, bd_family_list families, bool with_weights, bd_description *out);
