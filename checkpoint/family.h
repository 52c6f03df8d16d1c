/* All that sets a family of models apart. The records are in layers/families/, and are handed to this folder. */
#pragma once

#include "base/settings.h"
#include "checkpoint/config.h"

/* No width in a model is larger, so that a few of them side by side fit an int, and a row fits a small buffer. */
enum { BD_MAX_WIDTH = 1 << 19, BD_MAX_LAYERS = 1 << 10, BD_MAX_SYNONYMS = 3 };

/* A model_type, and what transformers assumes where its config.json is silent. 0 means that it has no such key. */
typedef struct {
  const char *name;
  int layers, hidden, heads, inner, vocabulary, positions, token_types, head_size;
  float epsilon;
} bd_model_type;
#define BD_MODEL_TYPES(...) ((const bd_model_type[]){__VA_ARGS__, {0}})

typedef struct {
  int id; /* Journals and receipts store it, so it never changes and is never reused. */
  const bd_model_type *types;
  struct {
    const char *layers, *hidden, *heads, *inner, *head_size;
  } own_keys;      /* where config.json does not call a size what BERT's does */
  bool is_decoder; /* a causal language model: untied by default, and it may have a chat template */
  void (*read)(bd_settings *s, bd_config *c); /* the rest of config.json, once `c` has the sizes */
  bd_status (*read_local_layers)(bd_arena *arena, bd_settings *s, bd_config *c); /* optional */
  struct {
    const char *prefix, *table, *decoder; /* of the base model; word embeddings; the matrix that may be tied to them */
  } weights;
  const char *synonyms[BD_MAX_SYNONYMS]; /* of one tensor. Of those in a file, transformers uses the first. */
  struct bd_architecture (*architecture)(const bd_config *c); /* the formula, and the other weights' names */
} bd_family;

typedef const bd_family *const *bd_family_list; /* ends with NULL */

/* Fills in all but the classifier's part of `c`, as transformers would, and gives its family. */
bd_status bd_family_read(bd_arena *arena, bd_family_list families, bd_settings *s, bd_config *c, const bd_family **out);

/* Whether the model was saved from a class whose name has this ending, such as "ForCausalLM". */
bool bd_saved_as(bd_settings *s, const char *ending);

/* For the families' readers. */
void bd_expect_number(bd_settings *s, const char *key, double only);
void bd_read_epsilon(bd_settings *s, const char *key, bd_config *c);
bd_activation bd_activation_named(bd_settings *s, const char *key, const char *name);
bd_activation bd_read_activation(bd_settings *s, const char *key, const char *fallback);
double bd_read_theta(bd_settings *s, const char *key, double fallback);
void bd_expect_whole_rotation(bd_settings *s, const bd_config *c);

/* The rotary settings in the object under `key`, of which only the base may vary. */
float bd_read_rotation(bd_settings *s, const char *key, double theta);

/* Marks the layers that layer_types calls local. False if there is no such list. */
bool bd_read_layer_types(bd_settings *s, int layers, bool *local);
