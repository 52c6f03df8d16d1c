/* Lets the Python tests call checkpoint/:  checkpoint_driver MODEL weights|settings TEXT [SLICE]...
 * A SLICE is "NAME DTYPE DIMS ROWS FIRST COUNT COLUMNS FIRST COUNT", with "check" as DTYPE to read nothing.
 * Prints one line of JSON about the model and the ids of TEXT, and then the bytes of each slice. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub.h"
#include "layers/families/families.h"

static const char *const activations[] = {[BD_IDENTITY] = "identity", [BD_GELU] = "gelu", [BD_GELU_TANH] = "gelu_tanh",
                                          [BD_RELU] = "relu",         [BD_TANH] = "tanh", [BD_SILU] = "silu"};

static void print_notice(const char *line) { fprintf(stderr, "notice: %s\n", line); }

static void add_string(bd_buffer *json, const char *before, const char *text) {
  bd_buffer_printf(json, "%s%s", before, text ? "" : "null");
  if (text) bd_json_append_string(json, (bd_text){text, strlen(text)});
}

static void add_config(bd_buffer *json, const bd_config *c) {
  bd_buffer_printf(json,
                   ",\"layers\":%d,\"hidden\":%d,\"heads\":%d,\"inner\":%d,\"vocabulary\":%d,\"positions\":%d,"
                   "\"token_types\":%d,\"epsilon\":%g,\"activation\":\"%s\",\"tied\":%d",
                   c->layers, c->hidden, c->heads, c->inner, c->vocabulary, c->positions, c->token_types,
                   c->norm_epsilon, activations[c->activation], c->tied_embeddings);
  bd_buffer_printf(json,
                   ",\"family\":%d,\"key_heads\":%d,\"head_size\":%d,\"gated\":%d,\"first_position\":%d,"
                   "\"buckets\":%d,\"distance\":%d,\"theta\":%g,\"local_theta\":%g,\"reach\":%d",
                   c->family, c->key_heads, c->head_size, c->gated, c->first_position, c->relative_buckets,
                   c->relative_distance, c->global.theta, c->local.theta, c->local.reach);
  bd_buffer_printf(json, ",\"biases\":[%d,%d,%d,%d,%d],\"local_layers\":[", c->has_bias.attention,
                   c->has_bias.feed_forward, c->has_bias.norm, c->has_bias.head, c->has_bias.decoder);
  for (int l = 0; c->local_layers && l < c->layers; l++)
    bd_buffer_printf(json, "%s%d", l ? "," : "", c->local_layers[l]);
  bd_buffer_printf(json, "]");
}

static void add_classifier(bd_buffer *json, const bd_config *c) {
  static const char *const scorings[] = {[BD_SOFTMAX] = "softmax", [BD_SIGMOID] = "sigmoid", [BD_RAW] = "raw"};
  bd_buffer_printf(json,
                   ",\"tagger\":%d,\"classifier\":%d,\"scoring\":\"%s\",\"rerank\":\"%s\","
                   "\"head_activation\":\"%s\",\"head_pooling\":%d,\"labels\":[",
                   c->classifies_tokens, c->classifies_sequences, scorings[c->scoring], scorings[c->rerank_scoring],
                   activations[c->head_activation], c->head_pooling);
  for (int l = 0; l < c->labels; l++) add_string(json, l ? "," : "", c->label_names[l]);
  add_string(json, "],\"label_fault\":", c->label_fault);
}

static void add_embedding(bd_buffer *json, const bd_embedding_config *e) {
  bd_buffer_printf(json, ",\"sparse\":%d,\"pool_prompt\":%d,\"dimensions\":%d,\"pooling\":[", e->sparse, e->pool_prompt,
                   e->dimensions);
  for (int p = 0; p < e->pooling_count; p++) bd_buffer_printf(json, "%s%d", p ? "," : "", e->pooling[p]);
  bd_buffer_printf(json, "],\"modules\":[");
  for (int i = 0; i < e->module_count; i++) {
    const bd_module *m = &e->modules[i];
    if (m->kind == BD_MODULE_NORMALIZE)
      add_string(json, i ? "," : "", "normalize");
    else
      bd_buffer_printf(json, "%s[\"%s\",%d,%d,%d,\"%s\"]", i ? "," : "", m->scope, m->in, m->out, m->has_bias,
                       activations[m->activation]);
  }
  bd_buffer_printf(json, "],\"prompts\":{");
  for (int p = 0; p < e->prompt_count; p++) {
    add_string(json, p ? "," : "", e->prompts[p].name);
    add_string(json, ":", e->prompts[p].text);
  }
  add_string(json, "},\"default_prompt\":", e->default_prompt);
}

static bd_status add_ids(bd_arena *arena, bd_buffer *json, const bd_checkpoint *model, const char *text) {
  bd_buffer scratch = {0};
  int32_t *ids;
  int count = 0;
  bool truncated;
  BD_CHECK(BD_NEW(arena, ids, model->max_length));
  const bd_status status = bd_tokenize(model->tokenizer, (bd_text){text, strlen(text)}, &scratch, ids,
                                       model->max_length, &count, &truncated);
  bd_buffer_free(&scratch);
  bd_buffer_printf(json, ",\"max_length\":%d,\"ids\":[", model->max_length);
  for (int i = 0; i < count; i++) bd_buffer_printf(json, "%s%d", i ? "," : "", ids[i]);
  bd_buffer_printf(json, "]");
  return status;
}

static int64_t next_number(char **words) { return strtoll(*words, words, 10); }

static bd_status print_slice(bd_arena *arena, const bd_checkpoint *model, char *words) {
  const char *name = strsep(&words, " "), *type = strsep(&words, " ");
  if (!words) return bd_fail(BD_ERR_USAGE, "%s: not a slice", name);
  bd_slice slice = {.dims = (int)next_number(&words)};
  for (int d = 0; d < 2; d++) {
    slice.shape[d] = next_number(&words);
    slice.part[d].begin = next_number(&words);
    slice.part[d].count = next_number(&words);
  }
  bd_dtype dtype = BD_F32;
  while (dtype < BD_I32 && strcmp(bd_dtype_name(dtype), type) != 0) dtype++;
  if (dtype == BD_I32) return bd_checkpoint_read(model, name, &slice, BD_F32, NULL);
  if (!bd_checkpoint_has(model, name)) bd_notice("has no %s", name);

  const size_t bytes = slice.part[0].count * slice.part[1].count * bd_dtype_size(dtype);
  char *values;
  BD_CHECK(BD_NEW(arena, values, bytes));
  BD_CHECK(bd_checkpoint_read(model, name, &slice, dtype, values));
  fwrite(values, 1, bytes, stdout);
  return BD_OK;
}

int main(int count, char **arguments) {
  if (count < 4) return 2;
  bd_status status = BD_OK;
  bd_arena arena = {0};
  bd_buffer json = {0};
  bd_checkpoint *model = NULL;
  bd_resolved_model resolved;
  const bd_model_request request = {arguments[1], bd_families, .with_weights = strcmp(arguments[2], "weights") == 0};
  bd_on_notice(print_notice);
  BD_TRY(bd_hub_open(&arena, &request, &resolved, &model));
  add_string(&json, "{\"source\":", resolved.source);
  add_string(&json, ",\"pinned\":", resolved.pinned);
  add_config(&json, &model->config);
  add_classifier(&json, &model->config);
  add_embedding(&json, &model->embedding);
  BD_TRY(add_ids(&arena, &json, model, arguments[3]));
  BD_TRY(bd_buffer_status(&json));
  printf("%s}\n", json.data);
  for (int i = 4; i < count; i++) BD_TRY(print_slice(&arena, model, arguments[i]));
done:
  if (status != BD_OK) fprintf(stderr, "error: %s\n", bd_error());
  bd_checkpoint_close(model);
  bd_buffer_free(&json);
  bd_arena_free(&arena);
  return status == BD_OK ? 0 : 3; /* The sanitizers exit with 1. */
}
