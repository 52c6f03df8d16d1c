#include "launch/job/unit.h"

#include <stdlib.h>

#include "dist/watchdog.h"
#include "launch/job/chunk.h"
#include "launch/output/folder.h"

int64_t bd_unit_count(const bd_job *job) {
  return job->output.kind == BD_TO_FOLDER ? bd_ceil_div(bd_max(job->source_count - job->shard, 0), job->shards) : 1;
}

static bd_status open_reader(const bd_job *job, bd_unit *unit) {
  const bd_options *options = job->options;
  bd_reader_close(unit->reader);
  unit->reader = NULL;
  if (options->texts.count)
    return bd_reader_open_texts(options->texts.items, options->pairs.count ? options->pairs.items : NULL,
                                options->texts.count, &unit->reader);
  if (unit->source) return bd_reader_open(unit->source, 1, &options->input, &unit->reader);
  return bd_reader_open(job->sources, job->source_count, &options->input, &unit->reader);
}

/* Waiting for a pipe is no stall. */
static bool reads_only_files(const bd_job *job) { return job->input_bytes >= 0 || job->options->texts.count; }

static bd_status find_cut_rows(const void *job, bd_text bytes, int64_t first_row, bd_buffer *rows) {
  bd_chunk chunk = {.job = job, .was_accepted = true};
  const bd_status status = bd_chunk_encode(&chunk, bytes);
  const bd_piece *pieces = (const bd_piece *)chunk.pieces.data;
  for (int64_t i = 0; i < bd_piece_count(&chunk); i++)
    if (pieces[i].truncated) bd_buffer_append(rows, &(int64_t){first_row + pieces[i].row}, sizeof(int64_t));
  bd_chunk_free(&chunk);
  return status == BD_OK ? bd_buffer_status(rows) : status;
}

static bd_status resume(const bd_job *job, bd_unit *unit) {
  bool reread;
  unit->sink.find_cut_rows = find_cut_rows;
  unit->sink.job = job;
  BD_CHECK(open_reader(job, unit));
  BD_CHECK(bd_sink_resume(&unit->sink, unit->reader, &reread));
  if (reread && !reads_only_files(job))
    return bd_fail(BD_ERR_INPUT,
                   "the input has changed since the earlier work on %s, and a pipe cannot be read twice; to start "
                   "again, remove %s",
                   unit->sink.target, unit->sink.workshop.path);
  if (reread) BD_CHECK(open_reader(job, unit));
  unit->next_row = unit->sink.counts.rows;
  unit->input_bytes = bd_reader_position(unit->reader);
  if (unit->sink.published) {
    bd_reader_close(unit->reader);
    unit->reader = NULL;
  }
  return BD_OK;
}

static bd_status pass_finished(bd_unit *unit, const bd_receipt *receipt) {
  unit->sink.counts = receipt->counts;
  unit->input_bytes = unit->source->bytes;
  return BD_OK;
}

static bd_status open_in_folder(const bd_job *job, bd_unit *unit, int64_t most_rows) {
  const bd_output *output = &job->output;
  const bd_stamp stamp = bd_stamp_source(unit->source);
  bd_sink *sink = &unit->sink;
  bd_path target, path;
  bd_receipt seen;
  BD_CHECK(bd_folder_target(target, output, unit->source));
  BD_CHECK(bd_receipt_path(path, target));
  BD_CHECK(bd_receipt_read(&unit->arena, output, path, &seen));
  const bool is_plainly_finished = !job->options->limit && bd_receipt_has_stamp(&seen, &stamp, false) &&
                                   seen.is_this_jobs && strcmp(seen.input, unit->source->name) == 0 &&
                                   !bd_workshop_has(output, target, ".") &&
                                   bd_receipt_check_files(&seen, output) == BD_OK;
  if (is_plainly_finished) return pass_finished(unit, &seen);

  /* All else is decided under the lock, since an equal job may be finishing this very file. */
  bool finished;
  BD_CHECK(bd_sink_open(sink, output, target, most_rows));
  sink->source = unit->source;
  sink->stamp = stamp;
  BD_CHECK(bd_sink_recover(sink));
  BD_CHECK(bd_folder_receipt(&unit->arena, output, unit->source, &sink->replaced));
  BD_CHECK(bd_receipt_check(&sink->replaced, output, unit->source, &stamp, job->options->limit ? most_rows : INT64_MAX,
                            &finished));
  if (!finished) return resume(job, unit);
  BD_CHECK(bd_receipt_restamp(&sink->replaced, &stamp));
  BD_CHECK(bd_sink_retire(sink));
  return pass_finished(unit, &sink->replaced);
}

static const bd_source *source_of(const bd_job *job, int64_t number) {
  return &job->sources[job->shard + number * job->shards];
}

static bd_status open_output(const bd_job *job, bd_unit *unit, int64_t most_rows) {
  if (job->output.kind == BD_TO_FOLDER) {
    unit->source = source_of(job, unit->number);
    return open_in_folder(job, unit, most_rows);
  }
  BD_CHECK(bd_sink_open(&unit->sink, &job->output, job->output.path, most_rows));
  return resume(job, unit);
}

bd_status bd_unit_open(const bd_job *job, int64_t number, int64_t most_rows, bd_unit **out, bd_progress *resumed) {
  const int64_t window = (int64_t)BD_CHUNKS_PER_WORKER * job->workers_per_replica * job->requests.size;
  bd_unit *unit = *out = calloc(1, sizeof *unit);
  if (unit) unit->waiting = calloc(window, sizeof *unit->waiting);
  if (!unit || !unit->waiting) return bd_fail(BD_ERR_MEMORY, "out of memory");
  unit->number = number;
  unit->window = window;
  bd_watchdog_at_files(reads_only_files(job) && job->output.kind != BD_TO_STREAM);
  const bd_status status = open_output(job, unit, most_rows);
  bd_watchdog_at_files(false);
  BD_CHECK(status);
  *resumed = (bd_progress){unit->sink.counts, unit->sink.counts, unit->input_bytes, unit->input_bytes, 0};
  return BD_OK;
}

bd_status bd_unit_read(const bd_job *job, bd_unit *unit, int64_t most_rows, bd_buffer *message, int64_t *rows) {
  const int64_t left_in_part = job->output.part_rows - unit->next_row % job->output.part_rows;
  bd_compose_message(message, (bd_header){.kind = BD_CHUNK});
  *rows = 0;
  if (most_rows <= 0) return BD_OK;
  bd_watchdog_at_files(reads_only_files(job));
  const bd_status status = bd_reader_next(unit->reader, job->chunk_bytes,
                                          bd_min(bd_min(job->chunk_rows, left_in_part), most_rows), message, rows);
  bd_watchdog_at_files(false);
  BD_CHECK(status);
  BD_CHECK(bd_buffer_status(message));
  const int64_t position = bd_reader_position(unit->reader);
  bd_header_of(message)->ticket = (bd_ticket){unit->number, unit->handed, unit->next_row, position - unit->input_bytes,
                                              bd_reader_hash(unit->reader)};
  unit->next_row += *rows;
  unit->input_bytes = position;
  return BD_OK;
}

void bd_unit_close(bd_unit *unit) {
  if (!unit) return;
  if (unit->sink.output) bd_sink_close(&unit->sink);
  bd_reader_close(unit->reader);
  for (int64_t i = 0; i < unit->window; i++) bd_buffer_free(&unit->waiting[i]);
  bd_arena_free(&unit->arena);
  free(unit->waiting);
  free(unit);
}

bd_status bd_unit_park(const bd_unit *unit, bd_buffer *parked) {
  const bd_parked_unit entry = {unit->number, unit->sink.most_rows, unit->sink.counts.rows};
  bd_buffer_append(parked, &entry, sizeof entry);
  return bd_buffer_status(parked);
}

bd_status bd_parked_unit_finish(const bd_job *job, const bd_parked_unit *parked) {
  bd_status status = BD_OK;
  bd_unit *unit;
  bd_buffer chunk = {0};
  int64_t more;
  BD_TRY(bd_unit_open(job, parked->number, parked->most_rows, &unit, &(bd_progress){0}));
  if (!unit->reader) goto done;
  BD_TRY(bd_unit_read(job, unit, parked->most_rows - unit->next_row, &chunk, &more));
  if (more || unit->next_row != parked->rows)
    BD_TRY(bd_fail(BD_ERR_INPUT, "%s or the work on it changed while the job ran; run it again", unit->source->path));
  bd_watchdog_at_files(true);
  status = bd_sink_finish(&unit->sink);
done:
  bd_unit_close(unit);
  bd_watchdog_at_files(false);
  bd_buffer_free(&chunk);
  return status;
}

void bd_parked_unit_drop(const bd_job *job, const bd_parked_unit *parked) {
  bd_path target;
  bd_sink sink;
  if (!parked->rows || bd_folder_target(target, &job->output, source_of(job, parked->number)) != BD_OK) return;
  bd_watchdog_at_files(true);
  if (bd_sink_open(&sink, &job->output, target, parked->most_rows) == BD_OK) bd_sink_disown(&sink);
  bd_sink_close(&sink);
  bd_watchdog_at_files(false);
}
