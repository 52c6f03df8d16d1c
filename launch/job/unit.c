#include "launch/job/unit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "launch/output/folder.h"

/* Enough for the others to carry on while a replica that is several times slower holds the oldest chunk. */
enum { CHUNKS_PER_WORKER = 4 };

int64_t bd_unit_count(const bd_job *job) {
  return job->output.kind == BD_TO_FOLDER ? bd_ceil_div(bd_max(job->source_count - job->shard, 0), job->shards) : 1;
}

static bd_status open_reader(const bd_job *job, bd_unit *unit) {
  const bd_options *options = job->options;
  bd_reader_close(unit->reader);
  unit->reader = NULL;
  if (options->texts.count) return bd_reader_open_texts(options->texts.items, options->texts.count, &unit->reader);
  if (unit->source) return bd_reader_open(unit->source, 1, &options->input, &unit->reader);
  return bd_reader_open(job->sources, job->source_count, &options->input, &unit->reader);
}

static bd_status open_sink(const bd_job *job, bd_unit *unit, const char *target) {
  bool reread;
  BD_CHECK(open_reader(job, unit));
  BD_CHECK(bd_sink_open(&unit->sink, &job->output, target, unit->reader, &reread));
  if (reread && job->input_bytes < 0 && !job->options->texts.count)
    return bd_fail(BD_ERR_INPUT,
                   "the input has changed, so the earlier work on %s is dropped; a pipe cannot be read "
                   "twice, so run the command again",
                   target);
  if (reread) BD_CHECK(open_reader(job, unit));
  unit->next_row = unit->sink.counts.rows;
  unit->input_bytes = bd_reader_position(unit->reader);
  if (unit->next_row && !job->options->quiet) bd_notice("continuing %s from row %" PRId64, target, unit->next_row);
  return BD_OK;
}

bd_status bd_unit_open(const bd_job *job, int64_t number, bd_unit **out, bd_progress *resumed) {
  const int64_t window = (int64_t)CHUNKS_PER_WORKER * job->workers_per_replica * job->requests.size;
  bd_unit *unit = *out = calloc(1, sizeof *unit);
  if (unit) unit->waiting = calloc(window, sizeof *unit->waiting);
  if (!unit || !unit->waiting) return bd_fail(BD_ERR_MEMORY, "out of memory");
  unit->number = number;
  unit->window = window;

  bd_path target;
  bool finished = false;
  bd_counts counts;
  if (job->output.kind == BD_TO_FOLDER) {
    unit->source = &job->sources[job->shard + number * job->shards];
    BD_CHECK(bd_folder_target(target, &job->output, unit->source));
    BD_CHECK(bd_receipt_check(&job->output, target, unit->source, &job->options->input, &finished, &counts));
    unit->input_bytes = unit->source->bytes;
  }
  if (!finished) {
    BD_CHECK(open_sink(job, unit, unit->source ? target : job->output.path));
    counts = unit->sink.counts;
  }
  *resumed = (bd_progress){counts, counts, unit->input_bytes, unit->input_bytes, 0};
  return BD_OK;
}

bd_status bd_unit_read(const bd_job *job, bd_unit *unit, int64_t most_rows, bd_buffer *message, int64_t *rows) {
  const int64_t left_in_part = job->output.part_rows - unit->next_row % job->output.part_rows;
  bd_compose(message, (bd_header){.kind = BD_CHUNK});
  *rows = 0;
  if (most_rows <= 0) return BD_OK;
  BD_CHECK(bd_reader_next(unit->reader, job->chunk_bytes, bd_min(bd_min(job->chunk_rows, left_in_part), most_rows),
                          message, rows));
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
  free(unit->waiting);
  free(unit);
}
