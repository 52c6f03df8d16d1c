/* One output file and its companions, written chunk by chunk in input order. */
#pragma once

#include "launch/output/journal.h"
#include "launch/output/receipt.h"
#include "launch/output/workshop.h"

enum { BD_NPY_HEADER_BYTES = 128 };

typedef struct {
  const bd_output *output;
  bd_path target;
  int64_t most_rows;

  /* In a folder, the caller sets these before it resumes. */
  const bd_source *source;
  bd_stamp stamp;
  bd_receipt replaced; /* of the files that go when the new ones come */

  /* And these, for work of 0.2.0: appends the numbers of a chunk's cut rows. */
  bd_status (*find_cut_rows)(const void *job, bd_text chunk, int64_t first_row, bd_buffer *rows);
  const void *job;
  bd_buffer unmarked_cuts; /* int64 */

  bd_path old_file; /* a result that this one replaces, or empty */
  bool published;   /* by an earlier run, so that nothing is left to do */
  bool holds_work;  /* so that the workshop stays */
  bool superseded;  /* that work is another job's, and goes once this one has a result */
  bd_workshop workshop;
  bd_journal journal;
  bd_buffer parts;       /* a bd_yield for each */
  int files[BD_STREAMS]; /* of the last part */
  bd_counts counts;
  uint64_t input_hash;
} bd_sink;

/* Keeps other jobs from `target`. Close the sink also after a failure. */
bd_status bd_sink_open(bd_sink *sink, const bd_output *output, const char *target, int64_t most_rows);

/* In a folder, before anything else: finishes the moves of a job that was killed among them. */
bd_status bd_sink_recover(bd_sink *sink);

/* Takes up what an earlier run finished, and moves `reader` past those rows. If they have changed and the user allows
 * overwriting, sets that work aside and sets `*reread`: the caller then starts a new reader. */
bd_status bd_sink_resume(bd_sink *sink, bd_reader *reader, bool *reread);

/* In place of resuming, for an output that is finished already: drops the work on it, unless that is another job's. */
bd_status bd_sink_retire(bd_sink *sink);

/* `bytes` holds the streams one after another. A chunk never spans two parts. */
bd_status bd_sink_write(bd_sink *sink, const bd_yield *yield, const char *bytes, uint64_t input_hash);

/* Completes the files and gives them their names. */
bd_status bd_sink_finish(bd_sink *sink);

/* Makes closing remove this job's unfinished work. */
void bd_sink_disown(bd_sink *sink);

/* Unfinished work stays for the next run. */
void bd_sink_close(bd_sink *sink);

/* For sink.c, finish.c and cut_marks.c. */
static inline int64_t bd_part_count(const bd_sink *sink) { return (int64_t)(sink->parts.size / sizeof(bd_yield)); }
static inline bd_yield *bd_part(const bd_sink *sink, int64_t part) { return (bd_yield *)sink->parts.data + part; }
bd_status bd_part_path(bd_path path, const bd_sink *sink, int64_t part, const char *ending);
int64_t bd_stream_size(const bd_yield *part, int stream);
bd_status bd_sink_seal(bd_sink *sink); /* after the last chunk: its files are then on the disk, and closed */
extern const char *const bd_stream_endings[BD_STREAMS];

#define BD_MARKED_ENDING "marked"
bool bd_has_unmarked_cuts(const bd_yield *yield, const char *lines);
bd_status bd_mark_cuts(const bd_sink *sink); /* copies each part's lines to a file with that ending */
