/* A model folder, or a seeded stand-in for one: its settings, its tokenizer, and any slice of its tensors. */
#pragma once

#include "checkpoint/family.h"
#include "text/tokenizer.h"

typedef struct {
  bd_config config;
  bd_embedding_config embedding;
  int max_length;          /* the model's own limit, within the usable positions */
  bd_tokenizer *tokenizer; /* every id that it gives is below config.vocabulary */
  struct bd_checkpoint_private *private;
} bd_checkpoint;

/* `source` is a folder or random:tiny|mini|base|large|xl. Reads no weight, but checks every weight file's header
 * against its size. With `with_weights` false the weight files need not exist. */
bd_status bd_checkpoint_open(const char *source, bd_family_list families, bool with_weights, bd_checkpoint **out);

/* Accepts NULL. */
void bd_checkpoint_close(bd_checkpoint *checkpoint);

/* Tensors go by transformers' present names without the base model's prefix ("bert.", "model."), however the files
 * spell them: "encoder.layer.0.output.LayerNorm.weight", "lm_head.bias", T5's "shared.weight". Tied word embeddings
 * are found under their decoder's name too, but a decoder is found only if it is stored. */
bool bd_checkpoint_has(const bd_checkpoint *checkpoint, const char *name);

/* False too if there is no such tensor. */
bool bd_checkpoint_stores_as(const bd_checkpoint *checkpoint, const char *name, bd_dtype dtype);

/* As in transformers, a stored decoder that differs from the word embeddings is not tied to them, whatever config.json
 * says. It may read both, so it is left to the tasks that decode. */
bd_status bd_checkpoint_settle_tying(bd_checkpoint *checkpoint);

/* Writes the slice densely to `out`, converted to `dtype`, through a few megabytes of memory at most. With `out` NULL
 * it only checks that the tensor exists with that shape and a float type. Safe on several threads. */
bd_status bd_checkpoint_read(const bd_checkpoint *checkpoint, const char *name, const bd_slice *slice, bd_dtype dtype,
                             void *out);
