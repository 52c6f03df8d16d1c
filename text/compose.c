#include "text/compose.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "text/unicode.h"

typedef struct {
  int32_t code;
  int combining_class;
  uint32_t takes;
  size_t place; /* before sorting */
} part;

static void decompose(bd_text cluster, bd_buffer *parts) {
  for (const char *at = cluster.data; at < cluster.data + cluster.size;) {
    int32_t codes[BD_MOST_PARTS];
    const int count = bd_char_decompose(bd_utf8_next(&at), codes);
    for (int i = 0; i < count; i++) {
      const part added = {codes[i], bd_combining_class(codes[i]), i == 0, parts->size};
      bd_buffer_append(parts, &added, sizeof added);
    }
  }
}

static int canonical_order(const void *left, const void *right) {
  const part *a = left, *b = right;
  if (a->combining_class != b->combining_class) return a->combining_class - b->combining_class;
  return (a->place > b->place) - (a->place < b->place);
}

static void sort_marks(part *parts, size_t count) {
  for (size_t start = 0, end = 0; start < count; start = ++end) {
    while (end < count && parts[end].combining_class) end++;
    if (end - start > 1) qsort(parts + start, end - start, sizeof *parts, canonical_order);
  }
}

/* utf8proc may know compositions that the reference does not. */
static bool join(part *starter, const part *next) {
  int32_t pair[] = {starter->code, next->code};
  if (!(bd_char_classes[next->code] & BD_CHAR_UNSTABLE) ||
      utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
      !(bd_char_classes[pair[0]] & BD_CHAR_DECOMPOSES))
    return false;
  starter->code = pair[0];
  starter->takes += next->takes;
  return true;
}

/* Gives how many parts are left. */
static size_t join_all(part *parts, size_t count) {
  part *starter = NULL, *end = parts;
  for (const part *next = parts; next < parts + count; next++) {
    const bool reaches = starter && (end - 1 == starter || end[-1].combining_class < next->combining_class);
    if (reaches && join(starter, next)) continue;
    if (!next->combining_class) starter = end;
    *end++ = *next;
  }
  return end - parts;
}

static void compose_cluster(bd_rewrite *rewrite, bd_text cluster, bd_buffer *room) {
  room->size = 0;
  decompose(cluster, room);
  part *parts = (part *)room->data;
  if (!parts) return;
  sort_marks(parts, room->size / sizeof *parts);
  const size_t count = join_all(parts, room->size / sizeof *parts);
  bd_rewrite_drop(rewrite, cluster);
  for (size_t i = 0; i < count; i++) {
    char bytes[4];
    bd_rewrite_put(rewrite, (bd_text){bytes, utf8proc_encode_char(parts[i].code, (uint8_t *)bytes)}, parts[i].takes);
  }
}

static const char *skip_while(const char *at, const char *end, unsigned unstable) {
  for (const char *next = at; at < end && (bd_char_classes[bd_utf8_next(&next)] & BD_CHAR_UNSTABLE) == unstable;)
    at = next;
  return at;
}

/* Only a run of unstable characters, with the one before it, can change. */
bd_status bd_compose(bd_rewrite *rewrite) {
  const bd_text text = rewrite->old;
  const char *at = text.data, *const end = at + text.size;
  bd_buffer room = {0};
  while ((at = skip_while(at, end, 0)) < end) {
    const char *start = at == text.data ? at : text.data + bd_utf8_start(text, at - text.data - 1);
    at = skip_while(at, end, BD_CHAR_UNSTABLE);
    compose_cluster(rewrite, (bd_text){start, at - start}, &room);
  }
  const bd_status status = bd_buffer_status(&room);
  bd_buffer_free(&room);
  return status;
}
