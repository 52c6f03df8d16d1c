#include "launch/job/unit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "dist/watchdog.h"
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

static bd_status open_sink(const bd_job *job, bd_unit *unit, const char *target, bd_sink settings) {
  bool reread;
  BD_CHECK(open_reader(job, unit));
  unit->sink = settings;
  BD_CHECK(bd_sink_open(&unit->sink, target, unit->reader, &reread));
  if (reread && !reads_only_files(job))
    return bd_fail(BD_ERR_INPUT,
                   "the input has changed, so the earlier work on %s is dropped; a pipe cannot be read "
                   "twice, so run the command again",
                   target);
  if (reread) BD_CHECK(open_reader(job, unit));
  unit->next_row = unit->sink.counts.rows;
  unit->input_bytes = bd_reader_position(unit->reader);
  if (unit->sink.published) {
    bd_reader_close(unit->reader);
    unit->reader = NULL;
  } else if (unit->next_row && !job->options->quiet) {
    bd_notice("continuing %s from row %" PRId64, target, unit->next_row);
  }
  return BD_OK;
}

static bd_status open_output(const bd_job *job, bd_unit *unit, int64_t most_rows) {
  const bd_output *output = &job->output;
  bd_sink settings = {.output = output, .most_rows = most_rows};
  if (output->kind != BD_TO_FOLDER) return open_sink(job, unit, output->path, settings);
  bd_path target, receipt;
  bool finished;
  unit->source = &job->sources[job->shard + unit->number * job->shards];
  BD_CHECK(bd_folder_target(target, output, unit->source));
  if (bd_workshop_has(output, target, BD_MOVES)) BD_CHECK(bd_workshop_retire(output, target));
  BD_CHECK(bd_receipt_path(receipt, target));
  BD_CHECK(bd_receipt_read(&unit->arena, output, receipt, &settings.replaced));
  BD_CHECK(bd_receipt_check(&settings.replaced, output, unit->source, &job->options->input,
                            job->options->limit ? most_rows : INT64_MAX, &finished));
  if (!finished) return open_sink(job, unit, target, settings);
  unit->sink.counts = settings.replaced.counts;
  unit->input_bytes = unit->source->bytes;
  return bd_workshop_retire(output, target);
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
