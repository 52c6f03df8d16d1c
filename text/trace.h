/* Follows characters through the normaliser, to give each token its place in the original text. */
#pragma once

#include "base/buffer.h"

/* Gives each call in a function its own copy of the stage. Where the trace is NULL, ids then pay nothing for it. */
#define BD_OWN_COPY __attribute__((flatten))

/* Set the first four members, and zero the rest. */
typedef struct {
  bd_text text;             /* the original, of at most INT32_MAX bytes */
  const bd_buffer *segment; /* the normaliser's output */
  bd_buffer *spans;
  size_t earlier_bytes; /* in `spans`, which are not this text's */

  bd_buffer origins;      /* int32_t for each byte of the segment: where its character starts in the text */
  bd_buffer marks, leads; /* the open run of combining marks, and the origins of those that lead a decomposition */
  bd_buffer added;        /* the spaces at the ends of each added token, for bd_trace_trim */
  int32_t word;           /* the index of the current one */
} bd_trace;

/* The segment has gained a byte for each of these bytes of the text. */
void bd_trace_copy(bd_trace *trace, const char *from, size_t size);

/* The segment has gained `size` bytes for this one character of the text. */
void bd_trace_write(bd_trace *trace, const char *character, size_t size);

/* The last `size` bytes were a combining mark: none, if it was dropped. */
void bd_trace_mark(bd_trace *trace, const char *character, size_t size, int combining_class, bool leads);

/* The run of marks has ended, and is in canonical order. */
void bd_trace_end_marks(bd_trace *trace);

/* Whether memory has held out. Check it between normalising and bd_trace_token. */
bd_status bd_trace_status(const bd_trace *trace);

/* Sets token `index` and forgets those after it. `source` is in the segment or, while that is empty, in the text. */
void bd_trace_token(bd_trace *trace, int64_t index, int32_t id, bd_text source);

/* Turns the spans' bytes into characters. */
bd_status bd_trace_finish(bd_trace *trace);

/* Token `index` is an added one, found as `source`. */
void bd_trace_added(bd_trace *trace, int64_t index, bd_text source);

/* After bd_trace_finish: moves each span's ends inward by the spaces that its token starts and ends with. */
void bd_trace_trim(bd_trace *trace, const bd_text *spellings, bool keeps_prefix_space);

void bd_trace_free(bd_trace *trace);
