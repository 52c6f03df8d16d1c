/* From the model's results to the bytes of the output's streams. */
#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "kernels/reference/reference.h"
#include "launch/job/chunk.h"

#define APPEND(buffer, literal) bd_buffer_append(buffer, literal, sizeof(literal) - 1)

/* How far the formatting has come through the chunk's sequences and results. */
typedef struct {
  bd_chunk *chunk;
  const bd_job *job;
  bd_buffer *lines;
  const int32_t *offset, *tokens;
  float *values;
} cursor;

static bool all_within(const float *values, int64_t count, float limit) {
  int outside = 0;
  for (int64_t i = 0; i < count; i++) outside |= !(fabsf(values[i]) < limit);
  return !outside;
}

static bd_status require_finite(const cursor *c, int64_t count) {
  if (all_within(c->values, count, INFINITY)) return BD_OK;
  return bd_fail(BD_ERR_MODEL, "the result is not finite: %s",
                 c->job->session->dtype == BD_F16 ? "the model may overflow fp16, which --dtype bf16 avoids"
                                                  : "the model's weights may be damaged");
}

static bd_status append_vector(const cursor *c, const float *vector) {
  const bd_output *output = &c->job->output;
  bd_buffer *vectors = &c->chunk->streams[BD_VECTORS];
  const size_t bytes = output->width * bd_dtype_size(output->dtype);
  if (vector && output->dtype == BD_F16 && !all_within(vector, output->width, 65520))
    return bd_fail(BD_ERR_MODEL, "the vector is too large for --output-dtype fp16");
  void *room = bd_buffer_reserve(vectors, bytes);
  if (!room) return bd_buffer_status(vectors);
  if (vector) bd_convert(room, output->dtype, vector, BD_F32, output->width);
  if (!vector) memset(room, 0, bytes);
  vectors->size += bytes;
  return BD_OK;
}

static bd_status format_embedding(cursor *c) {
  const bd_model *model = &c->job->model;
  const int64_t width = bd_model_width(model);
  float *vector = c->values;
  BD_CHECK(require_finite(c, width));
  c->values += c->chunk->results[0].size / sizeof(float) / bd_sequence_count(c->chunk);
  if (model->normalize_after_cut) bd_normalize_row(vector, vector, width);
  if (c->job->output.width) return append_vector(c, vector);
  APPEND(c->lines, ",\"embedding\":[");
  for (int64_t i = 0; i < width; i++) {
    if (i) APPEND(c->lines, ",");
    bd_json_append_float(c->lines, vector[i]);
  }
  APPEND(c->lines, "]");
  return BD_OK;
}

static bd_status format_masks(cursor *c, int masks) {
  const bd_model *model = &c->job->model;
  BD_CHECK(require_finite(c, masks * model->top_k));
  APPEND(c->lines, ",\"masks\":[");
  for (int mask = 0; mask < masks; mask++) {
    for (int i = 0; i < model->top_k; i++, c->values++, c->tokens++) {
      bd_buffer_printf(c->lines, "%s{\"token\":", i ? "," : mask ? ",[" : "[");
      bd_json_append_string(c->lines, bd_tokenizer_token(model->checkpoint->tokenizer, *c->tokens));
      bd_buffer_printf(c->lines, ",\"token_id\":%d,\"score\":", *c->tokens);
      bd_json_append_float(c->lines, *c->values);
      APPEND(c->lines, "}");
    }
    APPEND(c->lines, "]");
  }
  APPEND(c->lines, "]");
  return BD_OK;
}

static bd_status format_ids(cursor *c) {
  const int32_t *ids = (const int32_t *)c->chunk->ids.data;
  APPEND(c->lines, ",\"input_ids\":[");
  for (int32_t i = c->offset[0]; i < c->offset[1]; i++) {
    if (i > c->offset[0]) APPEND(c->lines, ",");
    bd_json_append_integer(c->lines, ids[i]);
  }
  APPEND(c->lines, "]");
  c->offset++;
  return BD_OK;
}

static void open_line(bd_buffer *line, int64_t number, const bd_row *row) {
  APPEND(line, "{\"row\":");
  bd_json_append_integer(line, number);
  bd_buffer_append(line, row->fields.data, row->fields.size);
}

static void append_text(bd_buffer *line, const char *key, const char *text) {
  bd_buffer_printf(line, ",\"%s\":", key);
  bd_json_append_string(line, (bd_text){text, strlen(text)});
}

/* Only a .npy file keeps a place for a skipped row, since there a row's number is its position. */
static bd_status format_skipped(cursor *c, int64_t number, const bd_row *row, const char *error, bd_yield *yield) {
  bd_buffer *errors = &c->chunk->streams[BD_ERRORS];
  open_line(errors, number, row);
  append_text(errors, "error", error);
  append_text(errors, "input_file", row->path);
  bd_buffer_printf(errors, ",\"input_line\":%" PRId64 "}\n", row->line);
  if (c->job->output.format != BD_NPY) return BD_OK;
  open_line(c->lines, number, row);
  append_text(c->lines, "error", error);
  APPEND(c->lines, "}\n");
  yield->records++;
  return append_vector(c, NULL);
}

static bd_status format_piece(cursor *c, int64_t number, const bd_row *row, const bd_piece *piece, bd_yield *yield) {
  const bd_command task = c->job->model.task;
  open_line(c->lines, number, row);
  if (c->job->options->window)
    bd_buffer_printf(c->lines, ",\"start\":%" PRId64 ",\"end\":%" PRId64, piece->start, piece->end);
  BD_CHECK(task == BD_EMBED       ? format_embedding(c)
           : task == BD_FILL_MASK ? format_masks(c, piece->masks)
                                  : format_ids(c));
  APPEND(c->lines, "}\n");
  yield->records++;
  return BD_OK;
}

bd_status bd_chunk_format(bd_chunk *chunk, bd_buffer *message) {
  const int64_t first_row = bd_header_of(message)->ticket.first_row;
  bd_yield yield = {.counts = chunk->counts, .informative_lines = chunk->job->options->window};
  cursor c = {chunk,
              chunk->job,
              &chunk->streams[BD_LINES],
              (const int32_t *)chunk->offsets.data,
              (const int32_t *)chunk->results[1].data,
              (float *)chunk->results[0].data};
  for (int stream = 0; stream < BD_STREAMS; stream++) chunk->streams[stream].size = 0;
  for (int64_t i = 0; i < bd_piece_count(chunk); i++) {
    const bd_piece *piece = (const bd_piece *)chunk->pieces.data + i;
    const bd_row *row = &chunk->rows[piece->row];
    const bd_status status = piece->error ? format_skipped(&c, first_row + piece->row, row, piece->error, &yield)
                                          : format_piece(&c, first_row + piece->row, row, piece, &yield);
    if (status != BD_OK) return bd_fail_at_row(status, row, bd_error());
    yield.informative_lines |= row->fields.size > 0;
  }
  for (int stream = 0; stream < BD_STREAMS; stream++) {
    BD_CHECK(bd_buffer_status(&chunk->streams[stream]));
    yield.bytes[stream] = chunk->streams[stream].size;
    bd_buffer_append(message, chunk->streams[stream].data, chunk->streams[stream].size);
  }
  bd_header_of(message)->yield = yield;
  return bd_buffer_status(message);
}
