/* One output file and its companions, written chunk by chunk in input order. */
#pragma once

#include "launch/output/journal.h"
#include "launch/output/receipt.h"
#include "launch/output/workshop.h"

enum { BD_NPY_HEADER_BYTES = 128 };

typedef struct {
  /* The caller sets these. */
  const bd_output *output;
  int64_t most_rows;
  bd_receipt replaced; /* in a folder: of the files that go when the new ones come */

  bd_path target;
  bool published; /* by an earlier run, so that nothing is left to do */
  bd_workshop workshop;
  bd_journal journal;
  bd_buffer parts;       /* a bd_yield for each */
  int files[BD_STREAMS]; /* of the last part */
  bd_counts counts;
  uint64_t input_hash;
} bd_sink;

/* Takes up what an earlier run finished, and moves `reader` past those rows. If they have changed and the user allows
 * overwriting, drops that work and sets `*reread`: the caller then starts a new reader.
 * Close the sink also after a failure. */
bd_status bd_sink_open(bd_sink *sink, const char *target, bd_reader *reader, bool *reread);

/* `bytes` holds the streams one after another. A chunk never spans two parts. */
bd_status bd_sink_write(bd_sink *sink, const bd_yield *yield, const char *bytes, uint64_t input_hash);

/* Completes the files and gives them their names. In a folder, `source` is the input that they stand for. */
bd_status bd_sink_finish(bd_sink *sink, const bd_source *source);

/* Unfinished work stays for the next run. */
void bd_sink_close(bd_sink *sink);

/* For sink.c and finish.c. */
static inline int64_t bd_part_count(const bd_sink *sink) { return (int64_t)(sink->parts.size / sizeof(bd_yield)); }
static inline bd_yield *bd_part(const bd_sink *sink, int64_t part) { return (bd_yield *)sink->parts.data + part; }
bd_status bd_part_path(bd_path path, const bd_sink *sink, int64_t part, const char *ending);
extern const char *const bd_stream_endings[BD_STREAMS];
