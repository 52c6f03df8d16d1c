#include "launch/kernel_cases.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

enum { MASK_ID = 7 };

static bd_config config_of(const bd_kernel_case *c) {
  static const bool local_layers[] = {true};
  return (bd_config){.family = (c->family ? c->family : &bd_bert_family)->id,
                     .layers = 1,
                     .hidden = c->hidden,
                     .inner = c->inner,
                     .vocabulary = BD_CASE_VOCABULARY,
                     .token_types = 2,
                     .heads = c->heads * (c->group ? c->group : 1),
                     .key_heads = c->heads,
                     .head_size = c->heads ? c->hidden / c->heads : 0,
                     .norm_epsilon = 1e-12f,
                     .activation = c->activation,
                     .gated = true,
                     .tied_embeddings = true,
                     .positions = BD_CASE_LONGEST,
                     .relative_buckets = 32,
                     .relative_distance = 128,
                     .local = {c->theta, c->reach},
                     .local_layers = c->theta ? local_layers : NULL};
}

/* Random activations, as rows of a table. */
static bd_value states(bd_scope s, const char *name, bd_dim width, const bd_batch_inputs *batch) {
  return bd_gather(s, bd_matrix(s, name, bd_fixed(BD_CASE_VOCABULARY), width, BD_B), batch->ids);
}

static void plain_rows(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_dim width = bd_fixed(c->hidden);
  const bd_value x = states(s, "sharp states", width, batch);
  const bd_value sum = bd_bias(s, bd_add(s, x, states(s, "states", width, batch)), bd_vector(s, "bias", width, BD_B));
  bd_result(s, sum);
  bd_result(s, bd_activate(s, c->activation, sum));
  bd_result(s, bd_cast(s, x, s.operand));
}

static void embeddings(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  bd_config config = config_of(c);
  config.layers = 0;
  const bd_architecture a = bd_architecture_of(&config);
  bd_result(s, bd_encode(s, &a, bd_vocabulary_table(s, &config, a.words), batch, 0));
}

static void residual_norm(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const bd_architecture a = bd_architecture_of(&config);
  const bd_dim width = bd_fixed(c->hidden);
  const bd_value x = states(s, "states", width, batch), y = states(s, "more states", width, batch);
  const bd_value normed = bd_norm(s, &a, "norm", bd_add(s, x, bd_bias(s, y, bd_vector(s, "large mean", width, BD_B))));
  bd_result(s, normed);
  bd_result(s, bd_cast(s, normed, s.operand));
}

static void product(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_value x = states(s, "sharp states", bd_fixed(c->hidden), batch);
  bd_result(s, bd_cast(s, bd_activate(s, c->activation, bd_dense(s, x, bd_fixed(c->inner), BD_B, true)), s.operand));
  bd_result(s, bd_dense(bd_within(s, "second"), x, bd_fixed(c->inner), BD_B, false));
}

/* A pre-norm layer keeps the sum, and a post-norm layer the norm. */
static void norm_and_product(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const bd_architecture a = bd_architecture_of(&config);
  const bd_dim width = bd_fixed(c->hidden);
  const bd_value sum = bd_add(s, states(s, "states", width, batch), states(s, "more states", width, batch));
  const bd_value normed = bd_norm(s, &a, "norm", sum);
  bd_result(s, a.pre_norm ? sum : normed);
  bd_result(s, bd_dense(s, normed, bd_fixed(c->inner), BD_B, true));
}

static void two_products(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  bd_value x = states(s, "sharp states", bd_fixed(c->hidden), batch);
  x = bd_activate(s, c->activation, bd_dense(s, x, bd_fixed(c->inner), BD_B, true));
  bd_result(s, bd_dense(bd_within(s, "second"), x, bd_fixed(c->hidden), BD_B, false));
}

static void gate(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  bd_result(s, bd_gate(s, c->activation, states(s, "sharp states", bd_blocks(2, bd_fixed(c->hidden)), batch)));
}

static bd_value random_qkv(bd_scope s, const bd_config *c, const bd_batch_inputs *batch) {
  return states(s, "sharp states", bd_blocks(c->heads / c->key_heads + 2, bd_units(c->key_heads, c->head_size)), batch);
}

static void rotary(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const bd_value qkv = random_qkv(s, &config, batch), table = bd_rotary_table(s, &config, 1e4f, batch->longest);
  const bd_value query_norm = bd_vector(s, "query norm", bd_fixed(config.head_size), BD_B);
  const bd_value key_norm = bd_vector(s, "key norm", bd_fixed(config.head_size), BD_B);
  bd_result(s, bd_rotary(s, qkv, batch->positions, table, 0, 0, 0));
  bd_result(s, bd_rotary(s, qkv, batch->positions, table, query_norm, key_norm, 1e-6f));
}

static void attention(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const int reach = c->reach ? c->reach : batch->longest;
  const bd_attention_form form = {1 / sqrtf(config.head_size), batch->longest, reach, c->causal ? 0 : reach};
  const bd_dim distances = bd_fixed(2 * batch->longest - 1);
  const bd_value bias =
      c->has_bias ? bd_matrix(bd_in_fp32(s), "sharp bias", bd_fixed(config.heads), distances, BD_B) : 0;
  bd_result(s, bd_attention(s, random_qkv(s, &config, batch), batch->offsets, bias, form));
}

static void encoder(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const bd_architecture a = bd_architecture_of(&config);
  const bd_value wanted = a.causal ? batch->lasts : 0;
  bd_result(s, bd_encode(s, &a, bd_vocabulary_table(s, &config, a.words), batch, wanted));
}

static void pooling(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  bd_pooling modes[BD_POOLING_MODES];
  for (int mode = 0; mode < BD_POOLING_MODES; mode++) modes[mode] = mode;
  const bd_value x = states(s, "states", bd_fixed(c->hidden), batch);
  const bd_value unit = bd_normalize(s, bd_pool(s, x, batch->offsets, modes, BD_POOLING_MODES, 0));
  bd_result(s, bd_pool(s, x, batch->offsets, modes, BD_POOLING_MODES, 2));
  bd_result(s, unit);
  s = bd_in_fp32(s);
  bd_result(s, bd_normalize(s, bd_activate(s, BD_TANH, bd_dense(s, unit, bd_fixed(c->inner), BD_B, true))));
}

static bd_value logits(bd_scope s, const bd_kernel_case *c, bd_value x) {
  return bd_dense(s, x, bd_fixed(c->inner ? c->inner : BD_CASE_VOCABULARY), BD_S0, c->has_bias);
}

static void top_k(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_value places = bd_matrix(s, "sharp positions", bd_fixed(BD_CASE_LONGEST), bd_fixed(c->hidden), BD_B);
  const bd_value x = bd_gather(s, bd_gather(s, places, batch->positions), batch->masks);
  const bd_ranking best = bd_softmax_top_k(s, logits(s, c, x), c->k);
  bd_result(s, best.probabilities);
  bd_result(s, best.tokens);
}

static void term_weights(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  bd_result(s, bd_term_weights(s, logits(s, c, states(s, "states", bd_fixed(c->hidden), batch)), batch->offsets));
}

/* A library's caller may give these operations 16-bit values, where a model gives fp32 or a product to fuse. */
static void narrow_heads(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_pooling mean = BD_POOL_MEAN;
  const bd_value x = bd_cast(s, states(s, "sharp states", bd_fixed(c->hidden), batch), s.operand);
  bd_result(s, bd_pool(s, x, batch->offsets, &mean, 1, 0));
  bd_result(s, bd_term_weights(s, x, batch->offsets));
  const bd_ranking best = bd_softmax_top_k(s, x, c->k);
  bd_result(s, best.probabilities);
  bd_result(s, best.tokens);
}

const bd_kernel_case bd_kernel_cases[] = {
    {"plain rows and gelu", plain_rows, .hidden = 64, .activation = BD_GELU},
    {"plain rows and tanh gelu, odd width", plain_rows, .hidden = 37, .activation = BD_GELU_TANH},
    {"embeddings + norm", embeddings, .hidden = 384},
    {"embeddings + norm, odd width", embeddings, .hidden = 51},
    {"bias + residual + norm, large mean", residual_norm, .hidden = 768, .needs_fusion = true},
    {"bias + residual + norm, width 312", residual_norm, .hidden = 312, .needs_fusion = true},
    {"bias + residual + norm, width 4096", residual_norm, .hidden = 4096, .needs_fusion = true},
    {"bias + residual + norm, width 4104", residual_norm, .hidden = 4104, .needs_fusion = true},
    {"bias + residual + norm, width 1001", residual_norm, .hidden = 1001, .needs_fusion = true},
    {"RMS norm", residual_norm, &bd_t5_family, .hidden = 512, .needs_fusion = true},
    {"norm with no bias", residual_norm, &bd_modernbert_family, .hidden = 100, .needs_fusion = true},
    {"product + bias + silu", product, .hidden = 16, .inner = 24, .activation = BD_SILU},
    {"product + bias", product, .hidden = 96, .inner = 160, .long_rows = true},
    {"product + bias + gelu", product, .hidden = 128, .inner = 256, .activation = BD_GELU},
    {"product + bias + tanh gelu", product, .hidden = 32, .inner = 48, .activation = BD_GELU_TANH},
    {"product + bias + relu, odd shape", product, .hidden = 26, .inner = 77, .activation = BD_RELU},
    {"product + bias + tanh, one column", product, .hidden = 2, .inner = 1, .activation = BD_TANH},
    {"stand-in product + bias", product, .hidden = 72, .inner = 136, .on_stand_ins = true},
    {"attention, head size 32", attention, .hidden = 64, .heads = 2, .long_rows = true},
    {"attention, head size 64", attention, .hidden = 128, .heads = 2, .long_rows = true},
    {"attention, head size 26", attention, .hidden = 78, .heads = 3},
    {"attention, head size 80", attention, .hidden = 160, .heads = 2},
    {"attention, head size 128", attention, .hidden = 128, .heads = 1},
    {"attention with one buffer, head size 72", attention, .hidden = 72, .heads = 1, .long_rows = true,
     .on_stand_ins = true},
    {"attention, head size 160", attention, .hidden = 160, .heads = 1},
    {"attention with a bias", attention, .hidden = 64, .heads = 1, .has_bias = true, .long_rows = true},
    {"attention in a window", attention, .hidden = 64, .heads = 1, .reach = 64, .long_rows = true},
    {"attention in a window of 3, with a bias", attention, .hidden = 20, .heads = 2, .reach = 3, .has_bias = true},
    {"causal grouped attention", attention, .hidden = 64, .heads = 2, .group = 2, .causal = true, .long_rows = true},
    {"causal grouped attention, head size 128", attention, .hidden = 128, .heads = 1, .group = 2, .causal = true,
     .long_rows = true},
    {"attention in a window of 17, with a bias", attention, .hidden = 32, .heads = 1, .reach = 17, .has_bias = true,
     .long_rows = true},
    {"rotary positions, grouped heads", rotary, .hidden = 256, .heads = 2, .group = 2},
    {"rotary positions, head size 26", rotary, .hidden = 78, .heads = 3},
    {"gate with silu", gate, .hidden = 256, .activation = BD_SILU},
    {"gate with gelu, odd width", gate, .hidden = 37, .activation = BD_GELU},
    {"BERT layer", encoder, .hidden = 192, .heads = 6, .inner = 208, .activation = BD_GELU},
    {"BERT layer, odd shares", encoder, .hidden = 70, .heads = 7, .inner = 102, .activation = BD_GELU},
    {"T5 layer", encoder, &bd_t5_family, .hidden = 40, .heads = 5, .inner = 56, .activation = BD_GELU_TANH},
    {"ModernBERT layer", encoder, &bd_modernbert_family, .hidden = 40, .heads = 5, .inner = 56, .activation = BD_GELU,
     .reach = 8, .theta = 1e4f},
    {"Qwen3 layer, last tokens", encoder, &bd_qwen3_family, .hidden = 40, .heads = 5, .group = 2, .inner = 56,
     .activation = BD_SILU, .theta = 1e6f},
    {"pooling, Dense and normalize", pooling, .hidden = 72, .inner = 19},
    {"pooling, width 600", pooling, .hidden = 600, .inner = 4},
    {"LM head, top 5", top_k, .hidden = 64, .k = 5, .has_bias = true, .long_rows = true, .needs_fusion = true},
    {"LM head, top 400", top_k, .hidden = 38, .k = 400, .needs_fusion = true},
    {"LM head, 9,001 tokens", top_k, .hidden = 8, .inner = 9001, .k = 3, .has_bias = true, .needs_fusion = true},
    {"term weights", term_weights, .hidden = 32, .has_bias = true},
    {"term weights, 4,500 tokens", term_weights, .hidden = 6, .inner = 4500},
    {"pooling, term weights and top 3 of given rows", narrow_heads, .hidden = 200, .k = 3, .gpu_only = true},
    {"stand-in product + bias", product, .hidden = 72, .inner = 80, .on_stand_ins = true, .fp8_tolerance = 2e-2f},
    {"product + bias", product, .hidden = 96, .inner = 160, .fp8_tolerance = 2e-2f},
    {"product + bias + relu, odd shape", product, .hidden = 26, .inner = 77, .activation = BD_RELU,
     .fp8_tolerance = 2e-2f},
    {"product + bias, 24 by 24", product, .hidden = 24, .inner = 24, .fp8_tolerance = 2e-2f},
    {"norm + cast, product", norm_and_product, .hidden = 384, .inner = 32, .needs_fusion = true,
     .fp8_tolerance = 2e-2f},
    {"norm + cast, product, width 4104", norm_and_product, .hidden = 4104, .inner = 16, .needs_fusion = true,
     .fp8_tolerance = 2e-2f},
    {"RMS norm + cast, product, width 601", norm_and_product, &bd_t5_family, .hidden = 601, .inner = 21,
     .needs_fusion = true, .fp8_tolerance = 2e-2f},
    {"product + gelu + cast, product", two_products, .hidden = 64, .inner = 256, .activation = BD_GELU,
     .fp8_tolerance = 6e-2f},
    {"product + gelu + cast, product, odd shape", two_products, .hidden = 50, .inner = 203, .activation = BD_GELU,
     .fp8_tolerance = 6e-2f},
    {"BERT layer, odd shares", encoder, .hidden = 70, .heads = 7, .inner = 102, .activation = BD_GELU,
     .fp8_tolerance = 6e-2f},
    {"T5 layer", encoder, &bd_t5_family, .hidden = 40, .heads = 5, .inner = 56, .activation = BD_GELU_TANH,
     .fp8_tolerance = 0.2f},
};

const size_t bd_kernel_case_count = BD_COUNT(bd_kernel_cases);

bd_status bd_case_weights(void *unused, const char *name, const bd_slice *slice, bd_dtype dtype, void *out) {
  (void)unused;
  /* Products keep their inputs' size. Sharp states make attention and softmax far from uniform. */
  const bool is_product = slice->dims == 2 && strstr(name, "weight");
  const float scale = is_product ? exp2f(1 - ceilf(log2f(slice->shape[1]) / 2)) : strstr(name, "sharp") ? 4 : 1;
  const float mean = strstr(name, "large mean") ? 400 : 0;
  const uint64_t seed = bd_random_seed(name);
  char *next = out;
  for (int64_t row = 0; out && row < slice->part[0].count; row++) {
    for (int64_t column = 0; column < slice->part[1].count; column++, next += bd_dtype_size(dtype)) {
      const int64_t index = (slice->part[0].begin + row) * slice->shape[1] + slice->part[1].begin + column;
      const float value = mean + scale * roundf(128 * bd_random_uniform(seed, index)) / 128;
      bd_convert(next, dtype, &value, BD_F32, 1);
    }
  }
  return BD_OK;
}

bd_status bd_case_batch(const bd_kernel_case *c, bd_batch *batch) {
  /* Lengths on both sides of the tile sizes: 1, 2, 15, 16, 17, 33; and 64, 65, 129, 290. */
  static const int32_t offsets[] = {0, 1, 3, 18, 34, 51, 84, 148, 213, 342, 342 + BD_CASE_LONGEST};
  int32_t ids[342 + BD_CASE_LONGEST], types[BD_COUNT(ids)];
  for (size_t i = 0; i < BD_COUNT(ids); i++) {
    ids[i] = i % 9 == 8 ? MASK_ID : (int32_t)(bd_random_bits(1, i) % BD_CASE_VOCABULARY);
    types[i] = i % 3 == 0;
  }
  /* Both ends of every rank's share of the vocabulary, on every mesh. */
  int32_t *id = ids;
  for (int tp = 2; tp <= BD_CASE_MOST_TP; tp++) {
    for (int rank = 0; rank < tp; rank++) {
      const bd_range share = bd_shard(BD_CASE_VOCABULARY, 1, tp, rank);
      *id++ = share.begin;
      *id++ = share.begin + share.count - 1;
    }
  }
  const bd_sequences sequences = {.ids = ids, .types = types, .offsets = offsets, .count = c->long_rows ? 10 : 6};
  return bd_batch_pack(batch, &sequences, MASK_ID, 1);
}
