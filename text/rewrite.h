/* Replaces characters at the end of a buffer, and gives them origins as the reference does: each new character takes
 * the next few old ones and has the origin of the first, or takes none and has that of the last one taken. */
#pragma once

#include "text/trace.h"

/* Set the first three members, and zero the rest. Changes go from left to right. */
typedef struct {
  bd_buffer *target;
  bd_text old;     /* the end of `target` */
  bd_trace *trace; /* or NULL */

  size_t passed; /* bytes of `old` */
  bd_buffer text;
  bd_buffer takes; /* uint32_t for each character of `text`, if there is a trace */
} bd_rewrite;

/* Keeps what comes before `part` of the old text, and drops that part. */
void bd_rewrite_drop(bd_rewrite *rewrite, bd_text part);

void bd_rewrite_put(bd_rewrite *rewrite, bd_text character, uint32_t takes);

/* Adds to what the last character takes. If there is none yet, later origins lag, as they do in the reference. */
void bd_rewrite_take_more(bd_rewrite *rewrite, uint32_t more);

/* Keeps the rest, changes the target and the trace, and frees the rewrite. */
bd_status bd_rewrite_finish(bd_rewrite *rewrite);
