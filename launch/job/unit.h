/* One output in the making, with the reader of its rows: the whole job, or one input file of a folder. */
#pragma once

#include "launch/job/message.h"
#include "launch/output/sink.h"

/* Enough for the others to carry on while a replica that is several times slower holds the oldest chunk. */
enum { BD_CHUNKS_PER_WORKER = 4 };

typedef struct bd_unit {
  int64_t number;
  const bd_source *source; /* in a folder */
  bd_reader *reader;       /* NULL if an earlier run finished it */
  bd_sink sink;
  bd_arena arena;

  int64_t next_row, input_bytes, handed; /* the reading side */
  bool exhausted;

  int64_t written;    /* the writing side */
  bd_buffer *waiting; /* results by chunk index, modulo `window` */
  int64_t window;

  struct bd_unit *next;
} bd_unit;

/* How many units this job has. */
int64_t bd_unit_count(const bd_job *job);

/* Gives what earlier runs did in `resumed`. Close the unit also after a failure. */
bd_status bd_unit_open(const bd_job *job, int64_t number, int64_t most_rows, bd_unit **out, bd_progress *resumed);

/* Replaces `message` with the next chunk of at most `most_rows`, and gives its rows, which are 0 at the end. */
bd_status bd_unit_read(const bd_job *job, bd_unit *unit, int64_t most_rows, bd_buffer *message, int64_t *rows);

/* Accepts NULL. */
void bd_unit_close(bd_unit *unit);

/* A folder's unit whose rows are all written, and whose files have no names yet. There may be too many to keep open. */
typedef struct {
  int64_t number, most_rows, rows;
} bd_parked_unit;

/* Appends one to `parked`. The caller closes the unit. */
bd_status bd_unit_park(const bd_unit *unit, bd_buffer *parked);

/* Takes up its work as a rerun would, and gives the files their names. */
bd_status bd_parked_unit_finish(const bd_job *job, const bd_parked_unit *parked);

/* Removes its work. */
void bd_parked_unit_drop(const bd_job *job, const bd_parked_unit *parked);
