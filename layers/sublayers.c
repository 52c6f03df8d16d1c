/* The formulas that every model is made of. */
#include <math.h>

#include "layers/layers.h"
#include "placement/builder.h"

static bd_dim columns_of(bd_scope s, bd_value x) { return bd_last_dim(bd_shape_of(s, x)); }

bd_value bd_dense(bd_scope s, bd_value x, bd_dim out, bd_sbp placement, bool has_bias) {
  const bd_dim in = bd_last_dim(bd_operand(s, "dense", x));
  x = bd_linear(s, x, bd_matrix(s, "weight", out, in, placement));
  return has_bias ? bd_bias(s, x, bd_vector(s, "bias", out, placement == BD_S0 ? BD_S0 : BD_B)) : x;
}

bd_value bd_norm(bd_scope s, const bd_architecture *a, const char *name, bd_value x) {
  if (!name) return x;
  s = bd_within(s, "%s", name);
  const bd_value gamma = bd_vector(s, "weight", columns_of(s, x), BD_B);
  if (a->rms) return bd_rms_norm(s, x, gamma, a->config->norm_epsilon);
  const bd_value beta = a->no_norm_bias ? 0 : bd_vector(s, "bias", columns_of(s, x), BD_B);
  return bd_layer_norm(s, x, gamma, beta, a->config->norm_epsilon);
}

static bd_value head_norm(bd_scope s, const bd_config *c, const char *name) {
  return name ? bd_vector(bd_within(s, "%s", name), "weight", bd_fixed(c->head_size), BD_B) : 0;
}

bd_value bd_attend(bd_scope s, const bd_architecture *a, bd_value x, const bd_sight *v) {
  const bd_config *c = a->config;
  const bd_batch_inputs *batch = v->packed;
  const float scale = a->unscaled ? 1 : 1 / sqrtf(c->head_size);
  const bd_dim width = v->layout == BD_QKV_INTERLEAVED
                           ? bd_units(c->heads, 3 * (int64_t)c->head_size)
                           : bd_blocks(c->heads / c->key_heads + 2, bd_units(c->key_heads, c->head_size));
  bd_value qkv = bd_dense(bd_within(s, "%s", a->attention.in), x, width, BD_S0, a->attention.has_bias); /* S1 */
  if (!batch) return bd_self_attention(s, qkv, v->mask, c->heads, scale, v->layout);
  if (v->rotary_table) {
    const bd_value query_norm = head_norm(s, c, a->query_norm), key_norm = head_norm(s, c, a->key_norm);
    qkv = bd_rotary(s, qkv, batch->positions, v->rotary_table, query_norm, key_norm, c->norm_epsilon);
  }
  const int reach = v->reach ? v->reach : batch->longest;
  const bd_attention_form form = {
      .score_scale = scale, .longest = batch->longest, .reach_back = reach, .reach_ahead = a->causal ? 0 : reach};
  return bd_attention(s, qkv, batch->offsets, v->relative_bias, form);
}

bd_value bd_widen(bd_scope s, const bd_architecture *a, bd_value x) {
  const bd_config *c = a->config;
  /* Shares of whole vectors keep every rank on the aligned kernels, as long as there is one for each head. */
  int unit = 16;
  while (unit > 1 && (c->inner % unit || c->inner / unit < c->key_heads)) unit /= 2;
  s = bd_within(s, "%s", a->feed_forward.in);
  x = bd_dense(s, x, bd_blocks(a->gated ? 2 : 1, bd_units(c->inner / unit, unit)), BD_S0, a->feed_forward.has_bias);
  return (a->gated ? bd_gate : bd_activate)(s, c->activation, x); /* S1 */
}

bd_value bd_rejoin(bd_scope s, const bd_architecture *a, const bd_sublayer *sublayer, bd_value x, bd_value branch) {
  const bd_scope out = bd_within(s, "%s", sublayer->out);
  branch = bd_dense(out, branch, bd_fixed(a->config->hidden), BD_S1, sublayer->has_bias);
  x = x ? bd_add(out, x, branch) : branch;
  return a->pre_norm ? x : bd_norm(s, a, sublayer->norm, x);
}
