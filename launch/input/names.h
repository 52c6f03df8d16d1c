/* Finds a name among many. Thousands of fields may be kept, and a row may have as many. */
#pragma once

#include "base/arena.h"

enum { BD_ABSENT = -1, BD_SEVERAL = -2 };

typedef struct {
  bd_text name;
  int place;
} bd_name;

typedef enum {
  BD_EXACT_NAMES,
  BD_ALIKE_NAMES, /* whatever their letter case, spaces, "_" and "-": "Doc ID" is like "doc_id" */
} bd_name_match;

typedef struct {
  bd_name_match match;
  bd_name *entries;
  int count;
} bd_names;

/* Start, add at most `most` names, sort, and then search. The names outlive the index. */
bd_status bd_names_start(bd_arena *arena, bd_name_match match, int most, bd_names *out);
void bd_names_add(bd_names *names, bd_text name, int place);
void bd_names_sort(bd_names *names);

/* The lowest place that has the name, or BD_ABSENT. */
int bd_names_first(const bd_names *names, bd_text name);

/* The one place that has the name, or BD_ABSENT, or BD_SEVERAL. */
int bd_names_only(const bd_names *names, bd_text name);

bool bd_are_alike(const char *a, const char *b);
