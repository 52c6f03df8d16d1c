/* What workers and stations say to each other. A message is this header, and then a body. */
#pragma once

#include <string.h>

#include "launch/job/job.h"

typedef struct {
  bd_counts counts, resumed; /* `counts` includes the resumed rows */
  int64_t input_bytes, resumed_input_bytes, output_bytes;
} bd_progress;

/* Goes out with a chunk, and comes back with its result. */
typedef struct {
  int64_t unit, index, first_row, input_bytes;
  uint64_t input_hash;
} bd_ticket;

typedef struct {
  enum {
    BD_JOIN,   /* from a worker, before it first asks */
    BD_ASK,    /* for a chunk: answered by BD_CHUNK, BD_LATER or BD_NOTHING */
    BD_RESULT, /* the body is the streams or, after a failure, its message */
    BD_CLAIM,  /* to station 0, for a file: the answer's ticket has its number as `unit` */
    BD_REPORT, /* to station 0: another station's progress, with that station's number as the ticket's `unit` */
    BD_NOTICE, /* to station 0: the body is a line for the user */
    BD_STOP,   /* hand out no more */
    BD_CHUNK,  /* the body is the chunk */
    BD_LATER,  /* too many results are waiting for an earlier one */
    BD_NOTHING,
  } kind;
  bd_ticket ticket;
  bd_status status;
  bd_yield yield;
  bd_progress progress;
} bd_header;

static inline bd_header *bd_header_of(const bd_buffer *message) { return (bd_header *)message->data; }

static inline bd_text bd_body_of(const bd_buffer *message) {
  return (bd_text){message->data + sizeof(bd_header), message->size - sizeof(bd_header)};
}

/* Replaces the message. Ends the job if memory has run out, since then nobody can be told. */
void bd_compose_message(bd_buffer *message, bd_header header);

/* A rank's threads each have their own number. Its station, which claims files, is caller 0. */
enum { BD_STATION_CALLER, BD_MAIN_CALLER, BD_NOTICE_CALLER, BD_FIRST_WORKER_CALLER };

/* Sends `message` to a station, and replaces it with the answer. */
void bd_call_station(const bd_job *job, int station, int caller, bd_buffer *message);

typedef struct {
  const bd_job *job;
  atomic_bool stop;
} bd_server;

/* A thread that answers other ranks' calls to this rank's station, until its bd_server has `stop` set. */
void *bd_serve(void *argument);
