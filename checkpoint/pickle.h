/* Python's pickles as plain data. Nothing is imported or called: a call is only written down. */
#pragma once

#include "base/arena.h"

typedef enum {
  BD_PICKLED_NONE,
  BD_PICKLED_INTEGER, /* booleans too */
  BD_PICKLED_NUMBER,  /* a float, or an integer beyond 64 bits; its value is not kept */
  BD_PICKLED_STRING,
  BD_PICKLED_SEQUENCE,   /* a tuple or a list */
  BD_PICKLED_DICTIONARY, /* its items are a key, its value, the next key... OrderedDict too */
  BD_PICKLED_GLOBAL,     /* its text is "module.name" */
  BD_PICKLED_CALL,       /* of the global in its text, with its items as arguments */
  BD_PICKLED_REFERENCE,  /* to something outside the pickle; its items are those of the persistent id */
} bd_pickled_kind;

/* Values may be shared, and may contain themselves. */
typedef struct bd_pickled {
  bd_pickled_kind kind;
  int64_t integer;
  const char *text;
  struct bd_pickled **items;
  size_t count, capacity;
} bd_pickled;

typedef struct {
  const bd_pickled *value;
  bd_pickled references; /* a sequence of every reference in it */
} bd_pickle;

/* Reads one pickle of protocol 2 or later and moves `input` past it. Refuses every global but OrderedDict and those
 * that `is_known`. Fails with a reason that names no file: the caller adds it. */
bd_status bd_unpickle(bd_arena *arena, bd_text *input, bool (*is_known)(const char *global), bd_pickle *out);
