/* From the model's results to the bytes of the output's streams. */
#include <inttypes.h>
#include <math.h>

#include "base/printable.h"
#include "launch/job/chunk.h"
#include "launch/tasks/tasks.h"
#include "model/sequences.h"

/* How far the formatting has come through the chunk's pieces and results. */
typedef struct {
  bd_chunk *chunk;
  const bd_job *job;
  bd_buffer *lines;
  bd_yield yield;
  int64_t first_row;
  const bd_piece *piece, *end;
  const int32_t *offset;
  int64_t result_row;
} cursor;

/* Moves past the present piece, which is a sequence. */
static bd_status take_outcome(cursor *c, bd_outcome *out) {
  const bd_chunk *chunk = c->chunk;
  const bd_model *model = &c->job->model;
  *out = (bd_outcome){.ids = (const int32_t *)chunk->ids.data + c->offset[0], .length = c->offset[1] - c->offset[0]};
  out->types = (const int32_t *)chunk->types.data + c->offset[0];
  if (chunk->places.size) out->places = (const bd_span *)chunk->places.data + c->offset[0];
  const int masks = c->piece++->masks;
  c->offset++;
  if (model->task == BD_TOKENIZE) return BD_OK;

  const bd_dim *shape = bd_info(&model->graph, model->graph.results[0])->shape;
  out->rows = shape[0].symbol == BD_TOKENS ? out->length : shape[0].symbol == BD_MASKS ? masks : 1;
  out->width = shape[1].size;
  out->values = (float *)chunk->results[0].data + c->result_row * out->width;
  if (chunk->results[1].size) out->tokens = (const int32_t *)chunk->results[1].data + c->result_row * out->width;
  c->result_row += out->rows;
  return bd_model_finish_rows(model, c->job->session, out->values, out->rows, out->width);
}

static void open_line(const cursor *c, bd_buffer *line, const bd_piece *piece) {
  const bd_text fields = c->chunk->rows[piece->row].fields;
  BD_APPEND(line, "{\"row\":");
  bd_json_append_integer(line, c->first_row + piece->row);
  bd_buffer_append(line, fields.data, fields.size);
  if (!piece->error && c->job->model.task == BD_EMBED && c->job->model.stride)
    bd_buffer_printf(line, ",\"start\":%" PRId64 ",\"end\":%" PRId64, piece->start, piece->end);
}

/* Ends a record. Where the output stores vectors as numbers, NULL stands for zeros. */
static bd_status close_record(cursor *c, const bd_piece *piece, const float *vector) {
  const bd_output *output = &c->job->output;
  bd_buffer *vectors = &c->chunk->streams[BD_VECTORS];
  const size_t bytes = output->width * bd_dtype_size(output->dtype);
  if (piece->truncated) BD_APPEND(c->lines, BD_TRUNCATED_MEMBER);
  c->yield.informative_lines |= piece->truncated;
  BD_APPEND(c->lines, "}\n");
  c->yield.records++;
  if (!bytes) return BD_OK;
  if (vector && output->dtype == BD_F16 && !bd_all_within(vector, output->width, 65520))
    return bd_fail(BD_ERR_MODEL, "the vector is too large for --output-dtype fp16");
  void *room = bd_buffer_reserve(vectors, bytes);
  if (!room) return bd_buffer_status(vectors);
  if (vector) bd_convert(room, output->dtype, vector, BD_F32, output->width);
  if (!vector) memset(room, 0, bytes);
  vectors->size += bytes;
  return BD_OK;
}

static void append_text(bd_buffer *line, const char *key, const char *text) {
  bd_buffer_printf(line, ",\"%s\":", key);
  bd_json_append_name(line, text);
}

/* Only a .npy file keeps a place for a skipped row, since there a row's number is its position. */
static bd_status format_skipped(cursor *c) {
  const bd_piece *piece = c->piece++;
  const bd_row *row = &c->chunk->rows[piece->row];
  bd_buffer *errors = &c->chunk->streams[BD_ERRORS];
  open_line(c, errors, piece);
  append_text(errors, "error", piece->error);
  append_text(errors, "input_file", row->path);
  bd_buffer_printf(errors, ",\"input_line\":%" PRId64 "}\n", row->line);
  if (c->job->output.format != BD_NPY) return BD_OK;
  open_line(c, c->lines, piece);
  append_text(c->lines, "error", piece->error);
  return close_record(c, piece, NULL);
}

/* A record for each vector. */
static bd_status format_vectors(cursor *c) {
  const bd_piece *piece = c->piece;
  bd_outcome outcome;
  BD_CHECK(take_outcome(c, &outcome));
  for (int64_t row = 0; row < outcome.rows; row++) {
    open_line(c, c->lines, piece);
    if (c->job->model.per_token) bd_buffer_printf(c->lines, ",\"token_id\":%d", outcome.ids[row]);
    BD_CHECK(close_record(c, piece, outcome.values + row * outcome.width));
  }
  return BD_OK;
}

/* One record for all windows of the row. */
static bd_status format_spans(cursor *c) {
  const bd_model *model = &c->job->model;
  const bd_piece *first = c->piece;
  const bd_row *row = &c->chunk->rows[first->row];
  bd_buffer *found = &c->chunk->scratch;
  found->size = 0;
  while (c->piece < c->end && c->piece->row == first->row) {
    bd_outcome window;
    BD_CHECK(take_outcome(c, &window));
    if (model->task == BD_TAG) bd_find_entities(model, &window, found);
    if (model->task == BD_ANSWER) bd_find_answers(&window, found);
  }
  BD_CHECK(bd_buffer_status(found));
  open_line(c, c->lines, first);
  if (model->task == BD_TAG && c->piece > first + 1) bd_merge_entities(found);
  if (model->task == BD_TAG) bd_format_entities(c->lines, found, row->text);
  if (model->task == BD_ANSWER) bd_format_answer(c->lines, found, row->pair);
  return close_record(c, first, NULL);
}

static bd_status format_sequence(cursor *c) {
  const bd_model *model = &c->job->model;
  bd_buffer *scratch = &c->chunk->scratch;
  const bd_piece *piece = c->piece;
  bd_outcome outcome;
  open_line(c, c->lines, piece);
  BD_CHECK(take_outcome(c, &outcome));
  if (model->task == BD_TOKENIZE) bd_format_ids(c->lines, &outcome);
  if (model->task == BD_EMBED && model->embedding.sparse) bd_format_term_weights(c->lines, &outcome);
  if (model->task == BD_EMBED && !model->embedding.sparse) bd_format_embedding(c->lines, model, &outcome);
  if (model->task == BD_FILL_MASK) bd_format_masks(c->lines, model, &outcome, scratch);
  if (model->task == BD_CLASSIFY) bd_format_labels(c->lines, model, &outcome, scratch);
  if (model->task == BD_RERANK) bd_format_relevance(c->lines, model, &outcome);
  BD_CHECK(bd_buffer_status(scratch));
  return close_record(c, piece, NULL);
}

bd_status bd_chunk_format(bd_chunk *chunk, bd_buffer *message) {
  const bd_job *job = chunk->job;
  cursor c = {.chunk = chunk,
              .job = job,
              .lines = &chunk->streams[BD_LINES],
              .yield = {.counts = chunk->counts, .informative_lines = job->model.stride || job->model.per_token},
              .first_row = bd_header_of(message)->ticket.first_row,
              .piece = (const bd_piece *)chunk->pieces.data,
              .end = (const bd_piece *)chunk->pieces.data + bd_piece_count(chunk),
              .offset = (const int32_t *)chunk->offsets.data};
  bd_status (*format)(cursor *) = job->output.width ? format_vectors : format_sequence;
  if (job->model.task == BD_TAG || job->model.task == BD_ANSWER) format = format_spans;
  for (int stream = 0; stream < BD_STREAMS; stream++) chunk->streams[stream].size = 0;
  while (c.piece < c.end) {
    const bd_row *row = &chunk->rows[c.piece->row];
    const bd_status status = c.piece->error ? format_skipped(&c) : format(&c);
    if (status != BD_OK) return bd_fail_at_row(status, row, bd_error());
    c.yield.informative_lines |= row->fields.size > 0;
  }
  for (int stream = 0; stream < BD_STREAMS; stream++) {
    BD_CHECK(bd_buffer_status(&chunk->streams[stream]));
    c.yield.bytes[stream] = chunk->streams[stream].size;
    bd_buffer_append(message, chunk->streams[stream].data, chunk->streams[stream].size);
  }
  bd_header_of(message)->yield = c.yield;
  return bd_buffer_status(message);
}
