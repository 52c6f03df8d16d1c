#include "checkpoint/family.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/names.h"

/* NULL after recording that no family has it. */
static const bd_model_type *find_model_type(bd_settings *s, bd_family_list families, const bd_family **family) {
  const char *name = bd_settings_string(s, "model_type", "");
  if (!*name) bd_settings_fail(s, "model_type is missing; if this is a BERT, add \"model_type\": \"bert\"");
  char known[512] = "";
  for (; *families; families++) {
    *family = *families;
    for (const bd_model_type *type = (*family)->types; type->name; type++) {
      if (strcmp(type->name, name) == 0) return type;
      snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "", type->name);
    }
  }
  bd_settings_fail(s, "model_type \"%s\" is not supported (supported: %s)", name, known);
  return NULL;
}

static double read_number(bd_settings *s, const char *key, double fallback, double smallest, double largest) {
  if (!bd_json_member(s->root, key)) return fallback;
  const double number = bd_settings_require(s, key, BD_JSON_NUMBER)->number;
  if (number >= smallest && number <= largest) return number;
  bd_settings_fail(s, "%s must be from %g to %g, but is %g", key, smallest, largest, number);
  return fallback;
}

void bd_expect_number(bd_settings *s, const char *key, double only) {
  const bd_json *given = bd_settings_get(s, key, BD_JSON_NUMBER);
  if (given && given->number != only)
    bd_settings_fail(s, "%s %g is not supported (supported: %g)", key, given->number, only);
}

void bd_read_epsilon(bd_settings *s, const char *key, bd_config *c) {
  c->norm_epsilon = (float)read_number(s, key, c->norm_epsilon, 0, 1);
}

bd_activation bd_activation_named(bd_settings *s, const char *key, const char *name) {
  const bd_choice activations[] = {{"gelu", BD_GELU},
                                   {"gelu_python", BD_GELU},
                                   {"gelu_new", BD_GELU_TANH},
                                   {"gelu_fast", BD_GELU_TANH},
                                   {"gelu_accurate", BD_GELU_TANH},
                                   {"gelu_pytorch_tanh", BD_GELU_TANH},
                                   {"gelu_python_tanh", BD_GELU_TANH},
                                   {"relu", BD_RELU},
                                   {"silu", BD_SILU},
                                   {"swish", BD_SILU},
                                   {"tanh", BD_TANH},
                                   {"linear", BD_IDENTITY},
                                   {0}};
  return bd_settings_choose(s, key, name, activations);
}

bd_activation bd_read_activation(bd_settings *s, const char *key, const char *fallback) {
  return bd_activation_named(s, key, bd_settings_string(s, key, fallback));
}

double bd_read_theta(bd_settings *s, const char *key, double fallback) {
  return read_number(s, key, fallback, 1, 1e30);
}

float bd_read_rotation(bd_settings *s, const char *key, double theta) {
  bd_settings rotation = bd_settings_enter(s, key);
  bd_settings_expect(&rotation, "rope_type", "default");
  bd_settings_expect(&rotation, "type", "default");
  bd_expect_number(&rotation, "partial_rotary_factor", 1);
  bd_settings_refuse_others(&rotation,
                            (const char *[]){"rope_type", "type", "partial_rotary_factor", "rope_theta", NULL});
  theta = bd_read_theta(&rotation, "rope_theta", theta);
  bd_settings_leave(s, &rotation);
  return (float)theta;
}

void bd_expect_whole_rotation(bd_settings *s, const bd_config *c) {
  bd_settings_refuse(s, "rope_scaling");
  bd_expect_number(s, "partial_rotary_factor", 1);
  if (c->head_size % 2) bd_settings_fail(s, "rotary positions need an even head_dim, but it is %d", c->head_size);
}

bool bd_read_layer_types(bd_settings *s, int layers, bool *local) {
  const bd_choice kinds[] = {{"full_attention", false}, {"sliding_attention", true}, {0}};
  const bd_json *listed = bd_settings_get(s, "layer_types", BD_JSON_ARRAY);
  if (listed && listed->count != (size_t)layers) {
    bd_settings_fail(s, "layer_types has %zu entries for %d layers", listed->count, layers);
    return false;
  }
  BD_JSON_EACH (kind, listed)
    *local++ = bd_settings_choose(s, "layer_types", bd_settings_as_string(s, "each of layer_types", kind), kinds);
  return listed;
}

static void refuse_other_models(bd_settings *s, const bd_family *family) {
  static const char *const refused[] = {"add_cross_attention",  "pruned_heads",        "quantization_config",
                                        "transformers_weights", "configuration_files", "per_layer_config"};
  for (size_t i = 0; i < BD_COUNT(refused); i++) bd_settings_refuse(s, refused[i]);
  if (family->is_decoder) {
    if (!bd_settings_flag(s, "is_causal", true)) bd_settings_fail(s, "is_causal false is not supported");
    bd_settings_refuse(s, "use_bidirectional_attention");
  } else {
    bd_settings_refuse(s, "is_causal");
    bd_settings_refuse(s, "is_decoder");
  }

  const bd_json *custom_code = bd_settings_get(s, "auto_map", BD_JSON_OBJECT);
  static const char *const classes[] = {"AutoConfig",
                                        "AutoModel",
                                        "AutoModelForMaskedLM",
                                        "AutoModelForQuestionAnswering",
                                        "AutoModelForSequenceClassification",
                                        "AutoModelForTokenClassification"};
  for (size_t i = 0; i < BD_COUNT(classes); i++)
    if (bd_json_member(custom_code, classes[i]))
      bd_settings_fail(s, "auto_map replaces %s with the model's own code, which is not supported", classes[i]);
}

/* Where a family has its own name for a size, transformers takes the common name too, and prefers it. */
static int read_size(bd_settings *s, const char *common, const char *own, int fallback, int largest) {
  return bd_settings_size(s, own && !bd_json_member(s->root, common) ? own : common, fallback, largest);
}

static void read_sizes(bd_settings *s, const bd_family *family, const bd_model_type *type, bd_config *c) {
  const char *inner = family->own_keys.inner;
  c->layers = read_size(s, "num_hidden_layers", family->own_keys.layers, type->layers, BD_MAX_LAYERS);
  c->hidden = read_size(s, "hidden_size", family->own_keys.hidden, type->hidden, BD_MAX_WIDTH);
  c->heads = c->key_heads = read_size(s, "num_attention_heads", family->own_keys.heads, type->heads, BD_MAX_WIDTH);
  c->inner = bd_settings_size(s, inner ? inner : "intermediate_size", type->inner, BD_MAX_WIDTH);
  c->vocabulary = bd_settings_size(s, "vocab_size", type->vocabulary, BD_MAX_IDS);
  if (type->positions) c->positions = bd_settings_size(s, "max_position_embeddings", type->positions, BD_MAX_IDS);
  if (type->token_types) c->token_types = bd_settings_size(s, "type_vocab_size", type->token_types, BD_MAX_IDS);

  if (type->head_size) {
    c->head_size = read_size(s, "head_dim", family->own_keys.head_size, type->head_size, BD_MAX_WIDTH);
    if ((int64_t)c->heads * c->head_size > BD_MAX_WIDTH)
      bd_settings_fail(s, "%d heads of %d values are wider than %d", c->heads, c->head_size, BD_MAX_WIDTH);
  } else {
    c->head_size = c->hidden / c->heads;
    if (c->hidden % c->heads)
      bd_settings_fail(s, "num_attention_heads %d does not divide hidden_size %d", c->heads, c->hidden);
  }
}

bd_status bd_family_read(bd_arena *arena, bd_family_list families, bd_settings *s, bd_config *c,
                         const bd_family **out) {
  const bd_model_type *type = find_model_type(s, families, out);
  if (!type) return s->status;
  const bd_family *family = *out;
  *c = (bd_config){family->id, .norm_epsilon = type->epsilon};
  refuse_other_models(s, family);
  read_sizes(s, family, type, c);
  c->tied_embeddings = bd_settings_flag(s, "tie_word_embeddings", !family->is_decoder);
  family->read(s, c);
  if (family->read_local_layers) BD_CHECK(family->read_local_layers(arena, s, c));
  if (c->first_position && c->first_position >= c->positions)
    bd_settings_fail(s, "max_position_embeddings %d leaves none after the padding token's, which is %d", c->positions,
                     c->first_position - 1);
  return s->status;
}

bool bd_saved_as(bd_settings *s, const char *ending) {
  const bd_json *first = bd_json_first(bd_settings_get(s, "architectures", BD_JSON_ARRAY));
  return first && bd_stem_size(bd_settings_as_string(s, "each of architectures", first), ending) >= 0;
}
