#include "layers/layers.h"
#include "placement/builder.h"

bd_value bd_vocabulary_table(bd_scope s, const bd_config *c, const char *name) {
  return bd_matrix(bd_within(s, "%s", name), "weight", bd_fixed(c->vocabulary), bd_fixed(bd_table_width(c)), BD_S0);
}

static bd_value add_table_rows(bd_scope s, bd_value x, const char *name, bd_shape table, bd_value rows) {
  if (!name) return x;
  s = bd_within(s, "%s", name);
  return bd_add(s, x, bd_gather(s, bd_matrix(s, "weight", table.dim[0], table.dim[1], BD_B), rows));
}

bd_value bd_embed_tokens(bd_scope s, const bd_architecture *a, bd_value words, const bd_batch_inputs *batch) {
  const bd_config *c = a->config;
  bd_value x = bd_gather(bd_within(s, "%s", a->words), words, batch->ids); /* [tokens, width] P */
  x = add_table_rows(s, x, a->types, BD_SHAPE(c->token_types, bd_table_width(c)), batch->types);
  x = add_table_rows(s, x, a->positions, BD_SHAPE(c->positions, bd_table_width(c)), batch->positions);
  x = bd_norm(s, a, a->embedding_norm, x);
  return bd_transform(s, a, &(bd_head){.dense = a->embedding_projection, .activation = BD_IDENTITY}, x);
}

bd_value bd_encoder_layers(bd_scope s, const bd_architecture *a, bd_value x, const bd_sight *global,
                           const bd_sight *local, bd_value wanted) {
  const bd_config *c = a->config;
  for (int i = 0; i < c->layers && bd_building(s); i++) {
    const bd_scope layer = bd_within(bd_on_stage(s, i * s.stages / c->layers), "%s.%d", a->layers, i);
    const bool norms_first = a->pre_norm && !(i == 0 && a->no_first_norm);
    bd_value mixed = bd_attend(layer, a, norms_first ? bd_norm(layer, a, a->attention.norm, x) : x,
                               c->local_layers && c->local_layers[i] ? local : global);
    if (wanted && i == c->layers - 1) {
      x = bd_gather(layer, x, wanted);
      mixed = bd_gather(layer, mixed, wanted);
    }
    x = bd_rejoin(layer, a, &a->attention, x, mixed);
    const bd_value wide = bd_widen(layer, a, a->pre_norm ? bd_norm(layer, a, a->feed_forward.norm, x) : x);
    x = bd_rejoin(layer, a, &a->feed_forward, x, wide);
  }
  return bd_norm(s, a, a->final_norm, x);
}

bd_value bd_encode(bd_scope s, const bd_architecture *a, bd_value words, const bd_batch_inputs *batch,
                   bd_value wanted) {
  const bd_config *c = a->config;
  bd_sight global = {batch, .reach = c->global.reach}, local = {batch, .reach = c->local.reach};
  if (a->relative_bias) global.relative_bias = bd_relative_bias_table(s, c, a->relative_bias, batch->longest);
  if (c->global.theta) global.rotary_table = bd_rotary_table(s, c, c->global.theta, batch->longest);
  if (c->local.theta) local.rotary_table = bd_rotary_table(s, c, c->local.theta, batch->longest);
  return bd_encoder_layers(s, a, bd_embed_tokens(s, a, words, batch), &global, &local, wanted);
}
