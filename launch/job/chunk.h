/* One chunk on its way through a worker: from bytes to sequences, to the model's results, to bytes. */
#pragma once

#include "launch/job/message.h"

/* A row, or one window of it. Unless it has an error, it is one sequence. */
typedef struct {
  int64_t row; /* within the chunk */
  const char *error;
  int64_t start, end; /* a window's characters */
  int masks;
  bool truncated;
} bd_piece;

typedef struct {
  const bd_job *job;
  bool was_accepted; /* by an earlier run, so that a bad row is skipped whatever --on-error says */
  bd_arena arena;
  bd_row *rows;
  bd_counts counts;
  bd_buffer pieces;
  bd_buffer ids, types, positions, offsets; /* int32, as in bd_sequences */
  bd_buffer places;                         /* a bd_span for each token, if the task needs them */
  bd_buffer results[2];                     /* the graph's, for all batches in turn */
  int64_t next_piece, next_sequence;        /* the first that no batch has taken */
  int64_t collected_sequences;
  int batches_in_hand;
  int64_t *weights;     /* of each sequence in an 8-bit job's sample */
  bd_estimate estimate; /* that job's, after the last batch */
  bd_buffer streams[BD_STREAMS];
  bd_buffer prompted, scratch, spans;
} bd_chunk;

static inline int64_t bd_piece_count(const bd_chunk *chunk) { return (int64_t)(chunk->pieces.size / sizeof(bd_piece)); }
static inline int64_t bd_sequence_count(const bd_chunk *chunk) {
  return (int64_t)(chunk->offsets.size / sizeof(int32_t)) - 1;
}

/* Replaces the chunk's content with the sequences of these rows. Under --on-error stop, a bad row fails. */
bd_status bd_chunk_encode(bd_chunk *chunk, bd_text bytes);

/* On the compute thread: after a rewind, it submits the chunk's batches one by one, and collects their `results`. */
bd_status bd_chunk_rewind(bd_chunk *chunk, const bd_ticket *ticket);
static inline bool bd_chunk_has_batch(const bd_chunk *chunk) { return chunk->next_sequence < bd_sequence_count(chunk); }
bd_status bd_chunk_submit(bd_chunk *chunk, bd_model *model);
bd_status bd_chunk_collect(bd_chunk *chunk, bd_job *job);

/* Appends the streams to `message`, and describes them in its header. */
bd_status bd_chunk_format(bd_chunk *chunk, bd_buffer *message);

void bd_chunk_free(bd_chunk *chunk);

/* Fails with the row's place before the reason. */
bd_status bd_fail_at_row(bd_status status, const bd_row *row, const char *reason);
