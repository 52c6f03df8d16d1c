/* The record of an output's finished chunks, one line each. docs/formats.md describes it.
 * It is never synced: each entry has a hash of the chunk's output, so what a crash lost is found and redone. */
#pragma once

#include "launch/output/output.h"

typedef struct {
  bd_yield yield;
  uint64_t input_hash;  /* of all rows up to this chunk's end */
  uint64_t output_hash; /* of the yield and its bytes */
} bd_journal_entry;

typedef struct {
  const char *place; /* for errors */
  int descriptor;
  int64_t size; /* of the part that is known to be good */
  FILE *replay;
  char *line;
  size_t line_capacity, line_size;
} bd_journal;

/* Gives the stored identity, which is empty for a new journal, and is valid until the next call. */
bd_status bd_journal_open(bd_journal *journal, int descriptor, const char *place, bd_text *identity);

/* Accepts the line that was read last, and reads the next. False at the end, or at a torn or damaged line. */
bool bd_journal_next(bd_journal *journal, bd_journal_entry *entry);

/* Ends the replay, and drops what was not accepted. */
bd_status bd_journal_continue(bd_journal *journal);

/* Ends the replay, and drops everything. */
bd_status bd_journal_restart(bd_journal *journal, const char *identity);

bd_status bd_journal_append(bd_journal *journal, const bd_journal_entry *entry);

/* Leaves the descriptor open. */
void bd_journal_close(bd_journal *journal);

uint64_t bd_hash_yield(const bd_yield *yield, const char *bytes);
