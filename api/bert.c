/* The library's BERT, on a caller's padded batch. */
#include "api/objects.h"
#include "checkpoint/hub.h"
#include "layers/custom.h"
#include "layers/families/families.h"

static const float BERT_EPSILON = 1e-12f;

bd_status bd_bert_config_read(const char *model, bd_bert_config *out) {
  BD_CHECK(BD_GIVEN(model));
  BD_CHECK(BD_GIVEN(out));
  bd_status status;
  bd_arena arena = {0};
  bd_resolved_model resolved;
  bd_checkpoint *checkpoint = NULL;
  const bd_family *const only_bert[] = {&bd_bert_family, NULL};
  BD_TRY(bd_hub_open(&arena, &(bd_model_request){.name = model, .families = only_bert}, &resolved, &checkpoint));
  const bd_config *c = &checkpoint->config;
  *out = (bd_bert_config){c->layers,      c->hidden,     c->heads,
                          c->inner,       c->vocabulary, c->positions,
                          c->token_types, c->activation, .epsilon = c->norm_epsilon};
done:
  bd_checkpoint_close(checkpoint);
  bd_arena_free(&arena);
  return status;
}

static bool describe(bd_scope s, const bd_bert_config *given, bd_config *out) {
  if (!BD_CHECK_OPTIONS(s, "BERT", given)) return false;
  if (given->layers < 0 || given->heads < 1 || given->hidden % given->heads) {
    bd_reject(s, "BERT cannot have %d layers of width %d with %d heads", given->layers, given->hidden, given->heads);
    return false;
  }
  if (given->activation == BD_IDENTITY) {
    bd_reject(s, "BERT needs an activation, such as BD_GELU");
    return false;
  }
  *out = (bd_config){bd_bert_family.id,
                     given->layers,
                     given->hidden,
                     given->inner,
                     given->vocabulary,
                     given->token_types,
                     given->heads,
                     .key_heads = given->heads,
                     .head_size = given->hidden / given->heads,
                     .norm_epsilon = given->epsilon ? given->epsilon : BERT_EPSILON,
                     .activation = given->activation,
                     .positions = given->positions};
  return true;
}

bd_value bd_bert_layers(bd_scope s, const bd_bert_config *config, bd_value states, bd_value mask) {
  bd_config c;
  if (!describe(s, config, &c) || !bd_check_heads(s, "BERT", states, mask, c.heads) ||
      !bd_require_that(s, bd_shape_of(s, states).dim[2].size == c.hidden, "BERT", states, "its width is not %d",
                       c.hidden))
    return 0;
  const bd_architecture a = bd_bert(&c);
  const bd_sight sight = {.mask = mask};
  return bd_encoder_layers(s, &a, states, &sight, &sight, 0);
}

bd_value bd_bert_encoder(bd_scope s, const bd_bert_config *config, bd_bert_inputs inputs) {
  bd_config c;
  const bd_shape ids = bd_check_operand(s, "BERT", inputs.input_ids, true);
  bd_require_that(s, ids.dims == 2, "BERT", inputs.input_ids, "it is not [batch, length]");
  const bd_value others[] = {inputs.token_type_ids, inputs.position_ids};
  for (size_t i = 0; i < BD_COUNT(others); i++)
    bd_require(s, bd_broadcasts_to(bd_check_operand(s, "BERT", others[i], true), ids), "BERT", inputs.input_ids,
               others[i]);
  if (!describe(s, config, &c)) return 0;
  const bd_architecture a = bd_bert(&c);
  const bd_value words = inputs.words ? inputs.words : bd_vocabulary_table(s, &c, a.words);
  const bd_batch_inputs tokens = {inputs.input_ids, inputs.position_ids, .types = inputs.token_type_ids};
  return bd_bert_layers(s, config, bd_embed_tokens(s, &a, words, &tokens), inputs.mask);
}
