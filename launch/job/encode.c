/* From a chunk's bytes to its sequences. */
#include <ctype.h>
#include <inttypes.h>

#include "launch/job/sequence.h"

bd_status bd_fail_at_row(bd_status status, const bd_row *row, const char *reason) {
  return bd_fail(status, "%s:%" PRId64 ": %s", row->path, row->line, reason);
}

static bool needs_places(const bd_model *model) { return model->task == BD_TAG || model->task == BD_ANSWER; }

bd_status bd_draft_start(bd_chunk *chunk, bd_draft *d) {
  const bd_model *model = &chunk->job->model;
  const size_t bytes = model->max_length * sizeof(int32_t);
  *d = (bd_draft){bd_buffer_reserve(&chunk->ids, bytes), bd_buffer_reserve(&chunk->types, bytes),
                  bd_buffer_reserve(&chunk->positions, bytes),
                  needs_places(model) ? bd_buffer_reserve(&chunk->places, model->max_length * sizeof(bd_span)) : NULL};
  if (d->ids && d->types && d->positions) return bd_buffer_status(&chunk->places);
  return bd_fail(BD_ERR_MEMORY, "out of memory for tokens");
}

static int count_masks(const bd_model *model, const int32_t *ids, int64_t count) {
  const int32_t mask = bd_model_mask_id(model);
  int masks = 0;
  for (int64_t i = 0; mask >= 0 && i < count; i++) masks += ids[i] == mask;
  return masks;
}

bd_status bd_draft_commit(bd_chunk *chunk, bd_piece piece, const bd_draft *d, int count) {
  const bd_model *model = &chunk->job->model;
  piece.masks = count_masks(model, d->ids, count);
  if (model->task != BD_TOKENIZE) BD_CHECK(bd_check_not_empty(count));
  if (model->task == BD_FILL_MASK && !piece.masks) {
    const bd_text mask = bd_tokenizer_token(model->checkpoint->tokenizer, bd_model_mask_id(model));
    return bd_fail(BD_ERR_INPUT, "the text has no %.*s", (int)mask.size, mask.data);
  }
  chunk->ids.size = chunk->types.size = chunk->positions.size += count * sizeof(int32_t);
  if (d->places) chunk->places.size += count * sizeof(bd_span);
  chunk->counts.tokens += count;
  chunk->counts.truncated += piece.truncated;
  if (chunk->counts.tokens > INT32_MAX)
    return bd_fail(BD_ERR_USAGE, "a row gives over 2^31 tokens; use a larger --stride");
  bd_buffer_append(&chunk->offsets, &(int32_t){(int32_t)chunk->counts.tokens}, sizeof(int32_t));
  bd_buffer_append(&chunk->pieces, &piece, sizeof piece);
  return BD_OK;
}

static bd_status require_all_masks(const bd_model *model, const int32_t *all, int64_t all_count, int kept_masks) {
  if (count_masks(model, all, all_count) == kept_masks) return BD_OK;
  return bd_fail(BD_ERR_INPUT, "a mask lies beyond the limit of %d tokens", model->max_length);
}

static bd_status check_cut_text_for_masks(bd_chunk *chunk, bd_text text, int kept_masks) {
  const bd_model *model = &chunk->job->model;
  const bd_tokenizer *tokenizer = model->checkpoint->tokenizer;
  const int limit = text.size + bd_special_count(bd_tokenizer_frame(tokenizer, false));
  int32_t *all;
  int count;
  bool truncated;
  BD_CHECK(BD_NEW(&chunk->arena, all, limit));
  BD_CHECK(bd_tokenize(tokenizer, text, &chunk->scratch, all, limit, &count, &truncated));
  return require_all_masks(model, all, count, kept_masks);
}

static bd_status encode_text(bd_chunk *chunk, int64_t row) {
  const bd_model *model = &chunk->job->model;
  bd_text text;
  BD_CHECK(bd_model_prompted(model, chunk->rows[row].text, &chunk->prompted, &text));
  bd_draft d;
  int count;
  bool truncated;
  BD_CHECK(bd_draft_start(chunk, &d));
  const bd_tokenizer *tokenizer = model->checkpoint->tokenizer;
  const bd_text pair = chunk->rows[row].pair;
  if (!pair.data && model->task == BD_RERANK) return bd_fail(BD_ERR_INPUT, "the row has no second text");
  if (pair.data) {
    BD_CHECK(bd_model_check_frame(model, true));
    BD_CHECK(bd_tokenize_pair(tokenizer, text, pair, &chunk->scratch, d.ids, d.types, model->max_length, &count,
                              &truncated));
  } else {
    BD_CHECK(bd_tokenize(tokenizer, text, &chunk->scratch, d.ids, model->max_length, &count, &truncated));
    memset(d.types, 0, count * sizeof *d.types);
  }
  if (truncated && model->task == BD_FILL_MASK)
    BD_CHECK(check_cut_text_for_masks(chunk, text, count_masks(model, d.ids, count)));
  bd_model_number(model, d.ids, count, d.positions);
  return bd_draft_commit(chunk, (bd_piece){.row = row, .truncated = truncated}, &d, count);
}

/* Copies a row's own numbers. One that is too long keeps its last token, as a text keeps its closing special token. */
static bd_status copy_numbers(int32_t *to, int count, const int32_t *from, int64_t from_count, const char *name,
                              int limit) {
  for (int i = 0; from && i < count; i++) {
    to[i] = from[i == count - 1 ? from_count - 1 : i];
    if (to[i] >= limit) return bd_fail(BD_ERR_INPUT, "%s has %d, but the model's are below %d", name, to[i], limit);
  }
  return BD_OK;
}

static bd_status encode_ids(bd_chunk *chunk, int64_t index) {
  const bd_model *model = &chunk->job->model;
  const bd_config *config = &model->checkpoint->config;
  const bd_row *row = &chunk->rows[index];
  if (model->prompt.size) return bd_fail(BD_ERR_USAGE, "a prompt cannot be put before input_ids; give --prompt ''");
  if (model->stride || needs_places(model)) return bd_fail(BD_ERR_USAGE, "character offsets need text, not input_ids");
  const bool needs_types =
      model->task == BD_RERANK && bd_tokenizer_frame(model->checkpoint->tokenizer, true)->second_type;
  if (needs_types && !row->types)
    return bd_fail(BD_ERR_INPUT, "this model needs token_type_ids to tell a pair's two texts apart");
  const int count = bd_min(row->id_count, model->max_length);
  bd_draft d;
  BD_CHECK(bd_draft_start(chunk, &d));
  BD_CHECK(copy_numbers(d.ids, count, row->ids, row->id_count, "input_ids", config->vocabulary));
  memset(d.types, 0, count * sizeof *d.types);
  bd_model_number(model, d.ids, count, d.positions);
  BD_CHECK(copy_numbers(d.types, count, row->types, row->id_count, "token_type_ids",
                        model->architecture.types ? config->token_types : INT32_MAX));
  BD_CHECK(copy_numbers(d.positions, count, row->positions, count, "position_ids",
                        model->architecture.positions ? config->positions : model->max_length));
  BD_CHECK(require_all_masks(model, row->ids, row->id_count, count_masks(model, d.ids, count)));
  return bd_draft_commit(chunk, (bd_piece){.row = index, .truncated = count < row->id_count}, &d, count);
}

static bool is_blank(const bd_row *row) {
  for (size_t i = 0; i < row->text.size; i++)
    if (!isspace((unsigned char)row->text.data[i])) return false;
  return !row->ids;
}

static bd_status encode_row(bd_chunk *chunk, int64_t index) {
  const bd_row *row = &chunk->rows[index];
  const bd_model *model = &chunk->job->model;
  const bool in_windows = model->stride || needs_places(model);
  bd_status (*const encode)(bd_chunk *, int64_t) = row->ids ? encode_ids : in_windows ? bd_encode_windows : encode_text;
  const bd_status status = row->error ? bd_fail(BD_ERR_INPUT, "%s", row->error) : encode(chunk, index);
  if (status == BD_OK) {
    chunk->counts.blank += is_blank(row);
    return BD_OK;
  }
  const bool skips = chunk->was_accepted || bd_chose(chunk->job->options->on_error, "skip");
  if (status != BD_ERR_INPUT || !skips) return bd_fail_at_row(status, row, bd_error());
  bd_piece skipped = {.row = index};
  BD_CHECK(bd_arena_printf(&chunk->arena, &skipped.error, "%s", bd_error()));
  bd_buffer_append(&chunk->pieces, &skipped, sizeof skipped);
  chunk->counts.skipped++;
  return BD_OK;
}

bd_status bd_chunk_encode(bd_chunk *chunk, bd_text bytes) {
  bd_arena_reset(&chunk->arena);
  chunk->counts = (bd_counts){0};
  chunk->places.size = chunk->pieces.size = chunk->ids.size = chunk->types.size = chunk->positions.size =
      chunk->offsets.size = 0;
  bd_buffer_append(&chunk->offsets, &(int32_t){0}, sizeof(int32_t));
  BD_CHECK(bd_parse_chunk(&chunk->arena, bytes, &chunk->job->options->input, &chunk->rows, &chunk->counts.rows));
  for (int64_t row = 0; row < chunk->counts.rows; row++) BD_CHECK(encode_row(chunk, row));
  BD_CHECK(bd_buffer_status(&chunk->pieces));
  return bd_buffer_status(&chunk->offsets);
}

void bd_chunk_free(bd_chunk *chunk) {
  bd_buffer *const buffers[] = {&chunk->pieces,  &chunk->ids,        &chunk->types,      &chunk->positions,
                                &chunk->offsets, &chunk->results[0], &chunk->results[1], &chunk->prompted,
                                &chunk->scratch, &chunk->spans,      &chunk->places};
  for (size_t i = 0; i < BD_COUNT(buffers); i++) bd_buffer_free(buffers[i]);
  for (int stream = 0; stream < BD_STREAMS; stream++) bd_buffer_free(&chunk->streams[stream]);
  bd_arena_free(&chunk->arena);
}
