/* Everything that changes a job's results. A journal and a folder store it, so a key never changes its meaning,
 * and a new one is left out while it has its default. */
#include <inttypes.h>
#include <xxhash.h>

#include "base/json.h"
#include "launch/job/message.h"
#include "placement/describe.h"

static void add_text(bd_buffer *json, const char *key, const char *text) {
  if (!text) return;
  bd_buffer_printf(json, "%c\"%s\":", json->size ? ',' : '{', key);
  bd_json_append_string(json, (bd_text){text, strlen(text)});
}

static void add_number(bd_buffer *json, const char *key, int64_t number) {
  if (number) bd_buffer_printf(json, ",\"%s\":%" PRId64, key, number);
}

static void add_hash(bd_buffer *json, const char *key, uint64_t hash) {
  bd_buffer_printf(json, ",\"%s\":\"%016" PRIx64 "\"", key, hash);
}

/* Goes by what the tokenizer does, since the same one can be saved in several ways. */
static bd_status hash_tokenizer(const bd_tokenizer *tokenizer, uint64_t *hash) {
  static const char probe[] = "Plain CAFÉ café\t東京の한글 [MASK] [mask] x[SEP]y can't 12,345 \xc2\xad unbelievably";
  bd_buffer scratch = {0};
  int32_t ids[2][sizeof probe] = {0};
  int count;
  bool truncated;
  const bd_text text = {probe, sizeof probe - 1};
  bd_status status = bd_tokenize(tokenizer, text, &scratch, ids[0], sizeof probe, &count, &truncated);
  if (status == BD_OK) status = bd_tokenize(tokenizer, text, &scratch, ids[1], count - 1, &count, &truncated);
  bd_buffer_free(&scratch);
  *hash = XXH3_64bits(ids, sizeof ids);
  for (int32_t id = 0; id < bd_tokenizer_size(tokenizer); id++) {
    const bd_text token = bd_tokenizer_token(tokenizer, id);
    *hash = XXH3_64bits_withSeed(token.data, token.size, *hash);
  }
  return status;
}

static void add_labels(bd_buffer *json, const bd_model *model) {
  const bd_config *c = &model->checkpoint->config;
  uint64_t hash = model->architecture.classifier_pooling;
  for (int i = 0; i < c->labels; i++) hash = XXH3_64bits_withSeed(c->label_names[i], strlen(c->label_names[i]), hash);
  add_hash(json, "labels", hash);
  add_text(json, "activation",
           model->scoring == BD_SOFTMAX   ? "softmax"
           : model->scoring == BD_SIGMOID ? "sigmoid"
                                          : "none");
}

static void add_model(bd_buffer *json, const bd_job *job) {
  const bd_model *model = &job->model;
  const bd_config *c = &model->checkpoint->config;
  add_text(json, "dtype", job->session->numerics.dtype);
  add_text(json, "numerics", job->names_numerics ? job->session->numerics.name : NULL);
  add_hash(json, "weights", model->weights_hash);
  bd_buffer_printf(json, ",\"encoder\":\"%d layers, %d heads, %s, epsilon %g\"", c->layers, c->heads,
                   bd_activation_name(c->activation), c->norm_epsilon);
  add_number(json, "family", c->family);
  add_number(json, "first_position", c->first_position);
  add_number(json, "relative_distance", c->relative_distance);
  if (c->global.theta)
    bd_buffer_printf(json, ",\"rotary\":\"%g, %g within %d, layers %016" PRIx64 "\"", c->global.theta, c->local.theta,
                     c->local.reach, (uint64_t)XXH3_64bits(c->local_layers, c->local_layers ? c->layers : 0));
  add_number(json, "top_k", model->top_k);
  if (model->task == BD_CLASSIFY || model->task == BD_RERANK || model->task == BD_TAG) add_labels(json, model);
  if (model->task != BD_EMBED) return;

  const bd_embedding_config *e = &model->embedding;
  bd_buffer_printf(json, ",\"pooling\":\"%s", e->sparse ? "sparse" : model->per_token ? "none" : "");
  for (int i = 0; i < e->pooling_count; i++)
    bd_buffer_printf(json, "%s%s", i ? " + " : "", bd_pooling_name(e->pooling[i]));
  if (model->prompt.size && !e->pool_prompt) bd_buffer_printf(json, " without the prompt");
  for (const bd_module *module = e->modules; module < e->modules + e->module_count; module++)
    bd_buffer_printf(json, ", %s",
                     module->kind == BD_MODULE_DENSE ? bd_activation_name(module->activation) : "normalize");
  bd_buffer_printf(json, "%s\"", model->normalize_after_cut ? ", cut, normalize" : "");
  add_number(json, "max_active_dims", e->most_terms);
  add_number(json, "dimensions", bd_model_width(model));
}

static bd_status describe_job(bd_job *job, const char **out) {
  const bd_options *options = job->options;
  const bd_output *output = &job->output;
  uint64_t tokenizer;
  BD_CHECK(hash_tokenizer(job->model.checkpoint->tokenizer, &tokenizer));
  bd_buffer json = {0};
  add_text(&json, "task", bd_command_name(job->model.task));
  if (job->model.task != BD_TOKENIZE) add_model(&json, job);
  add_text(&json, "prompt", job->model.prompt.size ? job->model.prompt.data : NULL);
  add_hash(&json, "tokenizer", tokenizer);
  add_number(&json, "max_length", job->model.max_length);
  add_number(&json, "stride", job->model.stride);
  add_text(&json, "text_field", options->input.text_field);
  for (int i = 0; i < options->input.joined_count; i++) {
    char key[32];
    snprintf(key, sizeof key, "text_field_%d", i + 2);
    add_text(&json, key, options->input.joined_fields[i]);
  }
  add_text(&json, "pair_field", options->input.pair_field);
  add_text(&json, "id_field", options->input.id_field);
  add_text(&json, "keep_fields", options->input.keep_fields);
  add_text(&json, "input_format", options->input.format);
  add_text(&json, "encoding", options->input.encoding);
  add_text(&json, "header", options->input.header);
  add_text(&json, "format", bd_format_name(output->format));
  add_text(&json, "output_dtype", output->width ? bd_dtype_name(output->dtype) : NULL);
  add_number(&json, "part_rows", output->kind == BD_TO_FOLDER ? output->part_rows : 0);
  add_number(&json, "limit", options->limit);
  bd_status status = bd_buffer_status(&json);
  if (status == BD_OK) status = bd_arena_printf(&job->arena, out, "%.*s}", (int)json.size, json.data);
  bd_buffer_free(&json);
  return status;
}

bd_status bd_job_settle_identity(bd_job *job) {
  const bd_group *world = &job->session->world;
  const bd_model *model = &job->model;
  bd_output *output = &job->output;
  if (model->task == BD_EMBED && output->format != BD_JSONL && !model->embedding.sparse)
    output->width = bd_model_width(model);
  BD_CHECK(bd_agree(world, describe_job(job, &output->identity)));
  BD_CHECK(bd_agree(world, bd_hash_identity(output->identity, &output->identity_hash)));
  return bd_require_same(world, output->identity_hash, "the model");
}
