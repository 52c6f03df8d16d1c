#include <string.h>

#include "layers/families/families.h"

static void read_config(bd_settings *s, bd_config *c) {
  const bd_choice poolings[] = {{"cls", BD_POOL_CLS}, {"mean", BD_POOL_MEAN}, {0}};
  bd_read_epsilon(s, "norm_eps", c);
  c->activation = bd_read_activation(s, "hidden_activation", "gelu");
  c->gated = true;
  c->has_bias.attention = bd_settings_flag(s, "attention_bias", false);
  c->has_bias.feed_forward = bd_settings_flag(s, "mlp_bias", false);
  c->has_bias.norm = bd_settings_flag(s, "norm_bias", false);
  c->has_bias.head = bd_settings_flag(s, "classifier_bias", false);
  c->has_bias.decoder = bd_settings_flag(s, "decoder_bias", true);
  c->head_activation = bd_read_activation(s, "classifier_activation", "gelu");
  c->head_pooling =
      bd_settings_choose(s, "classifier_pooling", bd_settings_string(s, "classifier_pooling", "cls"), poolings);

  bd_expect_whole_rotation(s, c);
  bd_expect_number(s, "head_dim", c->head_size);
  const double global = bd_read_theta(s, "global_rope_theta", 160000),
               local = bd_read_theta(s, "local_rope_theta", 10000);
  bd_settings by_kind = bd_settings_enter(s, "rope_parameters");
  c->global.theta = bd_read_rotation(&by_kind, "full_attention", global);
  c->local.theta = bd_read_rotation(&by_kind, "sliding_attention", local);
  bd_settings_refuse_others(&by_kind, (const char *[]){"full_attention", "sliding_attention", NULL});
  bd_settings_leave(s, &by_kind);
}

static bd_status read_local_layers(bd_arena *arena, bd_settings *s, bd_config *c) {
  bool *local;
  BD_CHECK(BD_NEW(arena, local, c->layers));
  if (!bd_read_layer_types(s, c->layers, local)) {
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

static bd_head head_to(const bd_config *c, const char *out) {
  return (bd_head){"head.dense", c->head_activation, "head.norm", out, .no_dense_bias = !c->has_bias.head};
}

static bd_architecture architecture(const bd_config *c) {
  return (bd_architecture){
      .config = c,
      .words = "embeddings.tok_embeddings",
      .embedding_norm = "embeddings.norm",
      .layers = "layers",
      .attention = {"attn_norm", "attn.Wqkv", "attn.Wo", c->has_bias.attention},
      .feed_forward = {"mlp_norm", "mlp.Wi", "mlp.Wo", c->has_bias.feed_forward},
      .final_norm = "final_norm",
      .pre_norm = true,
      .no_first_norm = true,
      .no_norm_bias = !c->has_bias.norm,
      .gated = true,

      .masked_lm = head_to(c, "decoder"),
      .lm_bias = c->has_bias.decoder ? "decoder.bias" : NULL,
      .classifier = head_to(c, "classifier"),
      .classifier_pooling = c->head_pooling,
      .tagger = head_to(c, "classifier"),
      .span_finder = head_to(c, "classifier"),
  };
}

const bd_family bd_modernbert_family = {
    .id = 7,
    .types = BD_MODEL_TYPES({"modernbert", 22, 768, 12, 1152, 50368, 8192, 0, .epsilon = 1e-5f}),
    .read = read_config,
    .read_local_layers = read_local_layers,
    .weights = {"model.", "embeddings.tok_embeddings.weight", "decoder.weight"},
    .architecture = architecture,
};
