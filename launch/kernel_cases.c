#include "launch/kernel_cases.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

enum { MASK_ID = 7 };

static bd_config config_of(const bd_kernel_case *c) {
  return (bd_config){.hidden = c->hidden,
                     .heads = c->heads,
                     .inner = c->inner,
                     .vocabulary = BD_CASE_VOCABULARY,
                     .positions = BD_CASE_LONGEST,
                     .token_types = 2,
                     .norm_epsilon = 1e-12f,
                     .activation = c->activation};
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
  const bd_config config = config_of(c);
  bd_result(s, bd_embeddings(s, &config, bd_vocabulary_table(s, &config), batch));
}

static void residual_norm(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const bd_dim width = bd_fixed(c->hidden);
  const bd_value x = states(s, "states", width, batch), y = states(s, "more states", width, batch);
  const bd_value normed = bd_norm(s, &config, bd_add(s, x, bd_bias(s, y, bd_vector(s, "large mean", width, BD_B))));
  bd_result(s, normed);
  bd_result(s, bd_cast(s, normed, s.operand));
}

static void product(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_value x = states(s, "sharp states", bd_fixed(c->hidden), batch);
  bd_result(s, bd_cast(s, bd_activate(s, c->activation, bd_dense(s, x, bd_fixed(c->inner), BD_B)), s.operand));
  bd_result(s, bd_linear(s, x, bd_matrix(s, "second weight", bd_fixed(c->inner), bd_fixed(c->hidden), BD_B)));
}

static void attention(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_dim heads = bd_blocks(3, bd_units(c->heads, c->hidden / c->heads));
  bd_result(s, bd_attention(s, states(s, "sharp states", heads, batch), batch->offsets, batch->longest));
}

static void encoder_layer(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const bd_value x = states(s, "states", bd_fixed(c->hidden), batch);
  bd_result(s, bd_feed_forward(s, &config, bd_self_attention(bd_within(s, "attention"), &config, x, batch)));
}

static void pooling(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_module modules[] = {{.kind = BD_MODULE_NORMALIZE},
                               {BD_MODULE_DENSE, "dense", BD_POOLING_MODES * c->hidden, c->inner, true, BD_TANH},
                               {.kind = BD_MODULE_NORMALIZE}};
  bd_embedding_config e = {.pooling_count = BD_POOLING_MODES, .modules = modules};
  for (int mode = 0; mode < BD_POOLING_MODES; mode++) e.pooling[mode] = mode;
  const bd_value x = states(s, "states", bd_fixed(c->hidden), batch);
  bd_result(s, bd_sentence_embedding(s, &e, x, batch, 2));
  e.module_count = 1;
  bd_result(s, bd_sentence_embedding(s, &e, x, batch, 0));
  e.module_count = BD_COUNT(modules);
  bd_result(s, bd_sentence_embedding(s, &e, x, batch, 0));
}

/* With an activation, the head has its transform and bias; without, neither. */
static void lm_head(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch) {
  const bd_config config = config_of(c);
  const bool whole = c->activation != BD_IDENTITY;
  const bd_lm_head_config head = {bd_vocabulary_table(s, &config), whole, whole, c->k};
  const bd_value x = bd_add(
      s, states(s, "sharp states", bd_fixed(c->hidden), batch),
      bd_gather(s, bd_matrix(s, "positions", bd_fixed(BD_CASE_LONGEST), bd_fixed(c->hidden), BD_B), batch->positions));
  const bd_ranking best = bd_lm_head(s, &config, &head, x, batch);
  bd_result(s, best.probabilities);
  bd_result(s, best.tokens);
}

const bd_kernel_case bd_kernel_cases[] = {
    {"plain rows and gelu", plain_rows, .hidden = 64, .activation = BD_GELU},
    {"plain rows and tanh gelu, odd width", plain_rows, .hidden = 37, .activation = BD_GELU_TANH},
    {"embeddings + norm", embeddings, .hidden = 384},
    {"embeddings + norm, odd width", embeddings, .hidden = 51},
    {"bias + residual + norm, large mean", residual_norm, .hidden = 768},
    {"bias + residual + norm, width 312", residual_norm, .hidden = 312},
    {"bias + residual + norm, width 4096", residual_norm, .hidden = 4096},
    {"bias + residual + norm, width 4104", residual_norm, .hidden = 4104},
    {"bias + residual + norm, width 1001", residual_norm, .hidden = 1001},
    {"product + bias", product, .hidden = 96, .inner = 160, .long_rows = true},
    {"product + bias + gelu", product, .hidden = 128, .inner = 256, .activation = BD_GELU},
    {"product + bias + tanh gelu", product, .hidden = 32, .inner = 48, .activation = BD_GELU_TANH},
    {"product + bias + relu, odd shape", product, .hidden = 26, .inner = 77, .activation = BD_RELU},
    {"product + bias + tanh, one column", product, .hidden = 2, .inner = 1, .activation = BD_TANH},
    {"attention, head size 32", attention, .hidden = 64, .heads = 2, .long_rows = true},
    {"attention, head size 64", attention, .hidden = 128, .heads = 2, .long_rows = true},
    {"attention, head size 26", attention, .hidden = 78, .heads = 3},
    {"attention, head size 128", attention, .hidden = 128, .heads = 1},
    {"attention, head size 160", attention, .hidden = 160, .heads = 1},
    {"encoder layer", encoder_layer, .hidden = 192, .heads = 6, .inner = 208, .activation = BD_GELU},
    {"encoder layer, odd shares", encoder_layer, .hidden = 70, .heads = 7, .inner = 102, .activation = BD_GELU},
    {"pooling, Dense and normalize", pooling, .hidden = 72, .inner = 19},
    {"pooling, width 600", pooling, .hidden = 600, .inner = 4},
    {"LM head, top 5", lm_head, .hidden = 64, .activation = BD_GELU, .k = 5, .long_rows = true},
    {"bare LM head, more tokens than a share", lm_head, .hidden = 38, .k = 400},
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
  return bd_batch_pack(batch, &sequences, MASK_ID);
}
