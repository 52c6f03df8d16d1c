#include "checkpoint/architecture.h"

#include <string.h>

#include "checkpoint/names.h"

enum { MAX_LAYERS = 1 << 10 };

/* What transformers assumes where config.json is silent. Positions or token types of 0 mean that it has no such key. */
typedef struct {
  const char *name;
  bd_family family;
  int layers, hidden, heads, inner, vocabulary, positions, token_types;
  double epsilon;
} model_type;

static const model_type model_types[] = {
    {"bert", BD_BERT, 12, 768, 12, 3072, 30522, 512, 2, 1e-12},
    {"roberta", BD_ROBERTA, 12, 768, 12, 3072, 50265, 512, 2, 1e-12},
    {"xlm-roberta", BD_ROBERTA, 12, 768, 12, 3072, 30522, 512, 2, 1e-12},
    {"camembert", BD_ROBERTA, 12, 768, 12, 3072, 30522, 512, 2, 1e-12},
    {"distilbert", BD_DISTILBERT, 6, 768, 12, 3072, 30522, 512, 0, 1e-12},
    {"mpnet", BD_MPNET, 12, 768, 12, 3072, 30527, 512, 0, 1e-12},
    {"t5", BD_T5, 6, 512, 8, 2048, 32128, 0, 0, 1e-6},
    {"megatron-bert", BD_MEGATRON_BERT, 24, 1024, 16, 4096, 29056, 512, 2, 1e-12},
    {"xlm-roberta-xl", BD_XLM_ROBERTA_XL, 36, 2560, 32, 10240, 250880, 514, 1, 1e-5},
    {"modernbert", BD_MODERNBERT, 22, 768, 12, 1152, 50368, 8192, 0, 1e-5},
    {"qwen3", BD_QWEN3, 32, 4096, 32, 22016, 151936, 32768, 0, 1e-6},
};

static const model_type *read_model_type(bd_settings *s) {
  bd_choice names[BD_COUNT(model_types) + 1] = {0};
  for (size_t i = 0; i < BD_COUNT(model_types); i++) names[i] = (bd_choice){model_types[i].name, (int)i};
  if (!bd_settings_get(s, "model_type", BD_JSON_STRING))
    bd_settings_fail(s, "model_type is missing; if this is a BERT, add \"model_type\": \"bert\"");
  return &model_types[bd_settings_choose(s, "model_type", bd_settings_string(s, "model_type", "bert"), names)];
}

static double read_number(bd_settings *s, const char *key, double fallback, double smallest, double largest) {
  if (!bd_json_member(s->root, key)) return fallback;
  const double number = bd_settings_require(s, key, BD_JSON_NUMBER)->number;
  if (number >= smallest && number <= largest) return number;
  bd_settings_fail(s, "%s must be from %g to %g, but is %g", key, smallest, largest, number);
  return fallback;
}

static void expect_number(bd_settings *s, const char *key, double only) {
  const bd_json *given = bd_settings_get(s, key, BD_JSON_NUMBER);
  if (given && given->number != only)
    bd_settings_fail(s, "%s %g is not supported (supported: %g)", key, given->number, only);
}

static float read_epsilon(bd_settings *s, const char *key, const model_type *type) {
  return (float)read_number(s, key, type->epsilon, 0, 1);
}

static bd_activation activation_named(bd_settings *s, const char *key, const char *name) {
  static const bd_choice activations[] = {{"gelu", BD_GELU},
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

static bd_activation read_activation(bd_settings *s, const char *key, const char *fallback) {
  return activation_named(s, key, bd_settings_string(s, key, fallback));
}

static void refuse_other_models(bd_settings *s, bd_family family) {
  static const char *const refused[] = {"add_cross_attention",  "pruned_heads",        "quantization_config",
                                        "transformers_weights", "configuration_files", "per_layer_config"};
  for (size_t i = 0; i < BD_COUNT(refused); i++) bd_settings_refuse(s, refused[i]);
  if (family == BD_QWEN3) {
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

static void read_sizes(bd_settings *s, const model_type *type, bd_config *c) {
  static const struct {
    const char *layers, *hidden, *heads, *inner;
  } own[BD_FAMILIES] = {[BD_DISTILBERT] = {"n_layers", "dim", "n_heads", "hidden_dim"},
                        [BD_T5] = {"num_layers", "d_model", "num_heads", "d_ff"}};
  const char *inner = own[c->family].inner;
  c->layers = read_size(s, "num_hidden_layers", own[c->family].layers, type->layers, MAX_LAYERS);
  c->hidden = read_size(s, "hidden_size", own[c->family].hidden, type->hidden, BD_MAX_WIDTH);
  c->heads = c->key_heads = read_size(s, "num_attention_heads", own[c->family].heads, type->heads, BD_MAX_WIDTH);
  c->inner = bd_settings_size(s, inner ? inner : "intermediate_size", type->inner, BD_MAX_WIDTH);
  c->vocabulary = bd_settings_size(s, "vocab_size", type->vocabulary, BD_MAX_IDS);
  if (type->positions) c->positions = bd_settings_size(s, "max_position_embeddings", type->positions, BD_MAX_IDS);
  if (type->token_types) c->token_types = bd_settings_size(s, "type_vocab_size", type->token_types, BD_MAX_IDS);

  if (c->family == BD_T5 || c->family == BD_QWEN3) {
    c->head_size = c->family == BD_T5 ? read_size(s, "head_dim", "d_kv", 64, BD_MAX_WIDTH)
                                      : bd_settings_size(s, "head_dim", 128, BD_MAX_WIDTH);
    if ((int64_t)c->heads * c->head_size > BD_MAX_WIDTH)
      bd_settings_fail(s, "%d heads of %d values are wider than %d", c->heads, c->head_size, BD_MAX_WIDTH);
  } else {
    c->head_size = c->hidden / c->heads;
    if (c->hidden % c->heads)
      bd_settings_fail(s, "num_attention_heads %d does not divide hidden_size %d", c->heads, c->hidden);
  }
}

static void read_bert(bd_settings *s, const model_type *type, bd_config *c) {
  bd_settings_expect(s, "position_embedding_type", "absolute");
  c->norm_epsilon = read_epsilon(s, "layer_norm_eps", type);
  c->activation = read_activation(s, "hidden_act", "gelu");
}

static void read_roberta(bd_settings *s, const model_type *type, bd_config *c) {
  read_bert(s, type, c);
  const bd_json *padding = bd_json_member(s->root, "pad_token_id");
  c->first_position = 1 + (padding ? bd_settings_as_id(s, "pad_token_id", padding) : 1);
}

/* Its code fixes these three, whatever pad_token_id says. */
static void read_mpnet(bd_settings *s, const model_type *type, bd_config *c) {
  read_bert(s, type, c);
  c->first_position = 2;
  c->relative_buckets = 32;
  c->relative_distance = 128;
  expect_number(s, "relative_attention_num_buckets", c->relative_buckets);
}

/* sinusoidal_pos_embds only says how the position table began: it is stored like any other. */
static void read_distilbert(bd_settings *s, const model_type *type, bd_config *c) {
  c->norm_epsilon = (float)type->epsilon;
  c->activation = read_activation(s, "activation", "gelu");
}

static void read_t5(bd_settings *s, const model_type *type, bd_config *c) {
  c->norm_epsilon = read_epsilon(s, "layer_norm_epsilon", type);
  c->relative_buckets = bd_settings_size(s, "relative_attention_num_buckets", 32, BD_MAX_WIDTH);
  c->relative_distance = bd_settings_size(s, "relative_attention_max_distance", 128, BD_MAX_WIDTH);
  /* A quarter of the buckets hold one distance each, and the logarithmic ones start from there. */
  if (c->relative_buckets < 4 || c->relative_distance <= c->relative_buckets / 4)
    bd_settings_fail(s, "relative_attention_num_buckets %d with relative_attention_max_distance %d is not supported",
                     c->relative_buckets, c->relative_distance);

  /* transformers derives two keys from feed_forward_proj and saves them. Once saved, they win. */
  const char *form = bd_settings_string(s, "feed_forward_proj", "relu");
  const bool gated = strncmp(form, "gated-", strlen("gated-")) == 0;
  const char *name = strcmp(form, "gated-gelu") == 0 ? "gelu_new" : form + (gated ? strlen("gated-") : 0);
  c->gated = bd_settings_flag(s, "is_gated_act", gated);
  c->activation = bd_json_member(s->root, "dense_act_fn") ? read_activation(s, "dense_act_fn", name)
                                                          : activation_named(s, "feed_forward_proj", name);
}

static double read_theta(bd_settings *s, const char *key, double fallback) {
  return read_number(s, key, fallback, 1, 1e30);
}

/* The rotary settings in the object under `key`, of which only the base may vary. */
static float read_rotation(bd_settings *s, const char *key, double theta) {
  bd_settings rotation = bd_settings_enter(s, key);
  bd_settings_expect(&rotation, "rope_type", "default");
  bd_settings_expect(&rotation, "type", "default");
  expect_number(&rotation, "partial_rotary_factor", 1);
  bd_settings_refuse_others(&rotation,
                            (const char *[]){"rope_type", "type", "partial_rotary_factor", "rope_theta", NULL});
  theta = read_theta(&rotation, "rope_theta", theta);
  bd_settings_leave(s, &rotation);
  return (float)theta;
}

static void expect_whole_rotation(bd_settings *s, const bd_config *c) {
  bd_settings_refuse(s, "rope_scaling");
  expect_number(s, "partial_rotary_factor", 1);
  if (c->head_size % 2) bd_settings_fail(s, "rotary positions need an even head_dim, but it is %d", c->head_size);
}

/* Marks the layers that layer_types calls local. False if there is no such list. */
static bool read_layer_types(bd_settings *s, int layers, bool *local) {
  static const bd_choice kinds[] = {{"full_attention", false}, {"sliding_attention", true}, {0}};
  const bd_json *listed = bd_settings_get(s, "layer_types", BD_JSON_ARRAY);
  if (listed && listed->count != (size_t)layers) {
    bd_settings_fail(s, "layer_types has %zu entries for %d layers", listed->count, layers);
    return false;
  }
  BD_JSON_EACH (kind, listed)
    *local++ = bd_settings_choose(s, "layer_types", bd_settings_as_string(s, "each of layer_types", kind), kinds);
  return listed;
}

static bd_status read_local_layers(bd_arena *arena, bd_settings *s, bd_config *c) {
  bool *local;
  BD_CHECK(BD_NEW(arena, local, c->layers));
  if (!read_layer_types(s, c->layers, local)) {
    const int period = bd_settings_size(s, "global_attn_every_n_layers", 3, BD_MAX_IDS);
    for (int l = 0; l < c->layers; l++) local[l] = l % period;
  }
  if (memchr(local, true, c->layers)) c->local_layers = local;
  const int window = bd_settings_size(s, "local_attention", 128, BD_MAX_IDS);
  c->local.reach = bd_settings_size(s, "sliding_window", 0, BD_MAX_IDS);
  if (!c->local.reach) c->local.reach = window / 2;
  if (c->local_layers && !c->local.reach) bd_settings_fail(s, "local_attention 1 is not supported");
  return BD_OK;
}

static void read_modernbert(bd_settings *s, const model_type *type, bd_config *c) {
  static const bd_choice poolings[] = {{"cls", BD_POOL_CLS}, {"mean", BD_POOL_MEAN}, {0}};
  c->norm_epsilon = read_epsilon(s, "norm_eps", type);
  c->activation = read_activation(s, "hidden_activation", "gelu");
  c->gated = true;
  c->has_bias.attention = bd_settings_flag(s, "attention_bias", false);
  c->has_bias.feed_forward = bd_settings_flag(s, "mlp_bias", false);
  c->has_bias.norm = bd_settings_flag(s, "norm_bias", false);
  c->has_bias.head = bd_settings_flag(s, "classifier_bias", false);
  c->has_bias.decoder = bd_settings_flag(s, "decoder_bias", true);
  c->head_activation = read_activation(s, "classifier_activation", "gelu");
  c->head_pooling =
      bd_settings_choose(s, "classifier_pooling", bd_settings_string(s, "classifier_pooling", "cls"), poolings);

  expect_whole_rotation(s, c);
  expect_number(s, "head_dim", c->head_size);
  const double global = read_theta(s, "global_rope_theta", 160000), local = read_theta(s, "local_rope_theta", 10000);
  bd_settings by_kind = bd_settings_enter(s, "rope_parameters");
  c->global.theta = read_rotation(&by_kind, "full_attention", global);
  c->local.theta = read_rotation(&by_kind, "sliding_attention", local);
  bd_settings_refuse_others(&by_kind, (const char *[]){"full_attention", "sliding_attention", NULL});
  bd_settings_leave(s, &by_kind);
}

static void read_qwen3(bd_settings *s, const model_type *type, bd_config *c) {
  c->norm_epsilon = read_epsilon(s, "rms_norm_eps", type);
  c->activation = read_activation(s, "hidden_act", "silu");
  c->gated = true;
  c->has_bias.attention = bd_settings_flag(s, "attention_bias", false);
  if (!bd_json_member(s->root, "num_key_value_heads"))
    c->key_heads = type->heads;
  else if (bd_settings_get(s, "num_key_value_heads", BD_JSON_NUMBER))
    c->key_heads = bd_settings_size(s, "num_key_value_heads", c->heads, BD_MAX_WIDTH);
  if (c->heads % c->key_heads)
    bd_settings_fail(s, "num_key_value_heads %d does not divide num_attention_heads %d", c->key_heads, c->heads);

  expect_whole_rotation(s, c);
  c->global.theta = read_rotation(s, "rope_parameters", read_theta(s, "rope_theta", 10000));
  bd_settings_refuse(s, "use_sliding_window");
  bool local[MAX_LAYERS];
  if (read_layer_types(s, c->layers, local) && memchr(local, true, c->layers))
    bd_settings_fail(s, "sliding_attention in layer_types is not supported");
}

bd_status bd_architecture_read(bd_arena *arena, bd_settings *s, bd_config *c) {
  static void (*const read_family[BD_FAMILIES])(bd_settings *, const model_type *, bd_config *) = {
      [BD_BERT] = read_bert,
      [BD_ROBERTA] = read_roberta,
      [BD_DISTILBERT] = read_distilbert,
      [BD_MPNET] = read_mpnet,
      [BD_T5] = read_t5,
      [BD_MEGATRON_BERT] = read_bert,
      [BD_XLM_ROBERTA_XL] = read_roberta,
      [BD_MODERNBERT] = read_modernbert,
      [BD_QWEN3] = read_qwen3,
  };
  const model_type *type = read_model_type(s);
  c->family = type->family;
  refuse_other_models(s, c->family);
  read_sizes(s, type, c);
  c->tied_embeddings = bd_settings_flag(s, "tie_word_embeddings", c->family != BD_QWEN3);
  read_family[c->family](s, type, c);
  if (c->family == BD_MODERNBERT) BD_CHECK(read_local_layers(arena, s, c));
  if (c->first_position && c->first_position >= c->positions)
    bd_settings_fail(s, "max_position_embeddings %d leaves none after the padding token's, which is %d", c->positions,
                     c->first_position - 1);
  return s->status;
}

bool bd_saved_as(bd_settings *s, const char *ending) {
  const bd_json *first = bd_json_first(bd_settings_get(s, "architectures", BD_JSON_ARRAY));
  return first && bd_stem_size(bd_settings_as_string(s, "each of architectures", first), ending) >= 0;
}
