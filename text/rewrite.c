#include "text/rewrite.h"

#include <string.h>

#include "text/unicode.h"

static void append(bd_rewrite *r, bd_text characters, uint32_t takes_each) {
  bd_buffer_append(&r->text, characters.data, characters.size);
  for (size_t i = 0; r->trace && i < characters.size; i++)
    if (!bd_utf8_continues(characters.data[i])) bd_buffer_append(&r->takes, &takes_each, sizeof takes_each);
}

void bd_rewrite_drop(bd_rewrite *r, bd_text part) {
  const size_t start = part.data - r->old.data;
  append(r, (bd_text){r->old.data + r->passed, start - r->passed}, 1);
  r->passed = start + part.size;
}

void bd_rewrite_put(bd_rewrite *r, bd_text character, uint32_t takes) { append(r, character, takes); }

void bd_rewrite_take_more(bd_rewrite *r, uint32_t more) {
  if (r->takes.size) ((uint32_t *)(r->takes.data + r->takes.size))[-1] += more;
}

static bd_status move_origins(const bd_rewrite *r) {
  bd_buffer *origins = &r->trace->origins;
  int32_t *const fresh = bd_buffer_reserve(origins, r->text.size * sizeof *fresh);
  if (!fresh) return bd_buffer_status(origins);
  int32_t *const old = fresh - r->old.size;
  const uint32_t *takes = (const uint32_t *)r->takes.data;
  const char *next = r->old.data;
  int32_t origin = 0;
  for (size_t i = 0; i < r->text.size; i++) {
    if (!bd_utf8_continues(r->text.data[i])) {
      origin = old[*takes || next == r->old.data ? next - r->old.data : next - r->old.data - 1];
      for (uint32_t left = *takes++; left; left--) bd_utf8_next(&next);
    }
    fresh[i] = origin;
  }
  memmove(old, fresh, r->text.size * sizeof *fresh);
  origins->size = (char *)(old + r->text.size) - origins->data;
  return BD_OK;
}

bd_status bd_rewrite_finish(bd_rewrite *r) {
  if (!r->passed) return BD_OK;
  bd_status status = BD_OK;
  bd_rewrite_drop(r, (bd_text){r->old.data + r->old.size, 0});
  BD_TRY(bd_buffer_status(&r->text));
  BD_TRY(bd_buffer_status(&r->takes));
  if (r->trace) BD_TRY(move_origins(r));
  r->target->size -= r->old.size;
  bd_buffer_append(r->target, r->text.data, r->text.size);
  status = bd_buffer_status(r->target);
done:
  bd_buffer_free(&r->text);
  bd_buffer_free(&r->takes);
  return status;
}
