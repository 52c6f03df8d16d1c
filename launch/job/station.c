#include "launch/job/station.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "dist/watchdog.h"
#include "launch/job/unit.h"

/* Reading and writing have a lock each, so that a slow disk or pipe on one side does not hold up the other.
 * A thread that needs both takes `reading` first. */
struct bd_station {
  const bd_job *job;
  atomic_bool stopped;
  _Atomic int64_t claimed; /* on station 0: units given to any station */
  _Atomic int64_t room;    /* for more chunks that are handed out and not yet written */

  pthread_mutex_t reading;
  bd_unit *current;
  bool no_more_units;
  int64_t rows_left; /* under --limit */

  pthread_mutex_t writing;
  bd_unit *units;        /* all that are unfinished */
  bd_buffer parked;      /* a bd_parked_unit for each that only awaits the verdict */
  bd_progress *progress; /* by station */
  bd_status status;
  bool failed_in_writing, awaits_verdict;
  char message[BD_MESSAGE_BYTES];
};

bd_status bd_station_open(const bd_job *job, bd_station **out) {
  bd_station *station = *out = calloc(1, sizeof *station);
  if (station) station->progress = calloc(job->station_count, sizeof *station->progress);
  if (!station || !station->progress) return bd_fail(BD_ERR_MEMORY, "out of memory");
  station->job = job;
  station->awaits_verdict = job->output.kind != BD_TO_STREAM && bd_is_8_bit(job->session->numerics.products);
  station->rows_left = job->options->limit ? job->options->limit : INT64_MAX;
  pthread_mutex_init(&station->reading, NULL);
  pthread_mutex_init(&station->writing, NULL);
  return BD_OK;
}

static void add_progress(bd_progress *total, const bd_progress *more) {
  bd_counts_add(&total->counts, &more->counts);
  bd_counts_add(&total->resumed, &more->resumed);
  total->input_bytes += more->input_bytes;
  total->resumed_input_bytes += more->resumed_input_bytes;
  total->output_bytes += more->output_bytes;
}

static bd_progress *own_progress(const bd_station *station) { return &station->progress[station->job->requests.rank]; }

/* Under `writing`. Reading runs ahead, so a failure found in writing lies earlier in the input, and wins. */
static void fail(bd_station *station, bd_status status, bool in_writing) {
  if (status == BD_OK) return;
  station->stopped = true;
  if (station->status != BD_OK && (station->failed_in_writing || !in_writing)) return;
  station->status = status;
  station->failed_in_writing = in_writing;
  snprintf(station->message, sizeof station->message, "%s", bd_error());
}

static bd_status write_result(bd_station *station, bd_unit *unit, const bd_buffer *result) {
  const bd_header *header = bd_header_of(result);
  const bd_text body = bd_body_of(result);
  if (header->status != BD_OK) return bd_fail(header->status, "%.*s", (int)body.size, body.data);
  BD_CHECK(bd_sink_write(&unit->sink, &header->yield, body.data, header->ticket.input_hash));
  station->room++;
  const bool lines_are_dropped = station->job->output.format == BD_NPY && !header->yield.informative_lines;
  add_progress(own_progress(station),
               &(bd_progress){.counts = header->yield.counts,
                              .input_bytes = header->ticket.input_bytes,
                              .output_bytes = body.size - lines_are_dropped * header->yield.bytes[BD_LINES]});
  return BD_OK;
}

/* Writes the results whose turn has come, and finishes the unit after its last. */
static bd_status write_in_order(bd_station *station, bd_unit *unit) {
  for (bd_buffer *next; (next = &unit->waiting[unit->written % unit->window])->size; unit->written++) {
    const bd_status status = write_result(station, unit, next);
    bd_buffer_free(next); /* After a failure the gap stays, so nothing later is written. */
    BD_CHECK(status);
  }
  if (!unit->exhausted || unit->written < unit->handed) return BD_OK;
  if (station->awaits_verdict && !unit->source) return BD_OK; /* It stays open, since its input may be a pipe. */
  BD_CHECK(station->awaits_verdict ? bd_unit_park(unit, &station->parked) : bd_sink_finish(&unit->sink));
  bd_unit **link = &station->units;
  while (*link != unit) link = &(*link)->next;
  *link = unit->next;
  bd_unit_close(unit);
  return BD_OK;
}

/* Under `writing`. */
static void advance(bd_station *station, bd_unit *unit) {
  bd_watchdog_at_files(station->job->output.kind != BD_TO_STREAM);
  fail(station, write_in_order(station, unit), true);
  bd_watchdog_at_files(false);
}

static void accept_result(bd_station *station, bd_buffer *message) {
  const bd_header header = *bd_header_of(message);
  if (header.status != BD_OK) station->stopped = true;
  pthread_mutex_lock(&station->writing);
  bd_unit *unit = station->units;
  while (unit->number != header.ticket.unit) unit = unit->next;
  unit->waiting[header.ticket.index % unit->window] = *message;
  *message = (bd_buffer){0};
  advance(station, unit);
  pthread_mutex_unlock(&station->writing);
}

/* Under `reading`. Leaves `current` NULL if there is no more, or if the unit was finished already. */
static void take_next_unit(bd_station *station, bd_buffer *message) {
  bd_compose_message(message, (bd_header){.kind = BD_CLAIM});
  bd_call_station(station->job, 0, BD_STATION_CALLER, message);
  const int64_t number = bd_header_of(message)->ticket.unit;
  station->no_more_units = number >= bd_unit_count(station->job) || station->rows_left <= 0;
  if (station->no_more_units) return;

  bd_unit *unit;
  bd_progress resumed = {0};
  const bd_status status = bd_unit_open(station->job, number, station->rows_left, &unit, &resumed);
  if (status == BD_OK && unit->reader && unit->next_row && !station->job->options->quiet)
    bd_notice("continuing %s from row %" PRId64, unit->sink.target, unit->next_row);
  station->rows_left -= resumed.counts.rows;
  pthread_mutex_lock(&station->writing);
  fail(station, status, false);
  add_progress(own_progress(station), &resumed);
  if (status == BD_OK && unit->reader) {
    unit->next = station->units;
    station->units = station->current = unit;
  } else {
    bd_unit_close(unit);
  }
  pthread_mutex_unlock(&station->writing);
}

/* Under `reading`. False if the current unit had no more. */
static bool answer_from_current(bd_station *station, bd_buffer *message) {
  bd_unit *unit = station->current;
  if (!station->room) {
    bd_compose_message(message, (bd_header){.kind = BD_LATER});
    return true;
  }
  int64_t rows;
  const bd_status status = bd_unit_read(station->job, unit, station->rows_left, message, &rows);
  pthread_mutex_lock(&station->writing);
  fail(station, status, false);
  if (status == BD_OK && rows) {
    station->rows_left -= rows;
    unit->handed++;
    station->room--;
  } else if (status == BD_OK) {
    unit->exhausted = true;
    station->current = NULL;
    advance(station, unit);
  }
  pthread_mutex_unlock(&station->writing);
  return status == BD_OK && rows;
}

static bool hand_out(bd_station *station, bd_buffer *message) {
  bool answered = false;
  pthread_mutex_lock(&station->reading);
  while (!answered && !bd_station_stopped(station) && !station->no_more_units) {
    if (!station->current) take_next_unit(station, message);
    if (station->current) answered = answer_from_current(station, message);
  }
  pthread_mutex_unlock(&station->reading);
  return answered;
}

void bd_station_answer(bd_station *station, bd_buffer *message) {
  const bd_header request = *bd_header_of(message);
  bd_header answer = {.kind = BD_NOTHING};
  switch (request.kind) {
    case BD_JOIN: station->room += BD_CHUNKS_PER_WORKER; break;
    case BD_NOTICE: bd_notice("%.*s", (int)bd_body_of(message).size, bd_body_of(message).data); break;
    case BD_ASK:
      if (hand_out(station, message)) return;
      break;
    case BD_RESULT: accept_result(station, message); break;
    case BD_CLAIM: answer.ticket.unit = station->claimed++; break;
    case BD_REPORT:
      pthread_mutex_lock(&station->writing);
      station->progress[request.ticket.unit] = request.progress;
      pthread_mutex_unlock(&station->writing);
      break;
    default: station->stopped = true;
  }
  bd_compose_message(message, answer);
}

bool bd_station_stopped(const bd_station *station) { return station->stopped || bd_job_asked_to_stop(); }

bd_progress bd_station_progress(bd_station *station) {
  bd_progress total = {0};
  pthread_mutex_lock(&station->writing);
  for (int i = 0; i < station->job->station_count; i++) add_progress(&total, &station->progress[i]);
  pthread_mutex_unlock(&station->writing);
  return total;
}

int64_t bd_station_read_bytes(const bd_station *station) {
  return own_progress(station)->input_bytes - own_progress(station)->resumed_input_bytes;
}

void bd_station_release(bd_station *station, bd_status verdict) {
  fail(station, verdict, false);
  if (!station->awaits_verdict) return;
  station->awaits_verdict = false;
  const bd_parked_unit *parked = (const bd_parked_unit *)station->parked.data;
  const size_t count = station->parked.size / sizeof *parked;
  if (verdict != BD_OK) {
    for (bd_unit *unit = station->units; unit; unit = unit->next) bd_sink_disown(&unit->sink);
    for (size_t i = 0; i < count; i++) bd_parked_unit_drop(station->job, &parked[i]);
  }
  for (size_t i = 0; i < count && station->status == BD_OK; i++)
    fail(station, bd_parked_unit_finish(station->job, &parked[i]), true);
  if (station->units && station->status == BD_OK) advance(station, station->units);
}

bd_status bd_station_outcome(const bd_station *station, bool *work_left) {
  const bool unclaimed =
      station->job->requests.rank == 0 && !station->no_more_units && station->claimed < bd_unit_count(station->job);
  *work_left = station->units || unclaimed;
  return station->status == BD_OK ? BD_OK : bd_fail(station->status, "%s", station->message);
}

void bd_station_close_units(bd_station *station) {
  while (station->units) {
    bd_unit *unit = station->units;
    station->units = unit->next;
    bd_unit_close(unit);
  }
}

void bd_station_close(bd_station *station) {
  if (!station) return;
  bd_station_close_units(station);
  bd_buffer_free(&station->parked);
  free(station->progress);
  free(station);
}
