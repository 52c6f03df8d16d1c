/* The several spellings that Python's classes and a model's tensors have had. */
#pragma once

#include "checkpoint/family.h"

/* How much of `name` comes before `ending`, or -1 if it ends otherwise. */
int bd_stem_size(const char *name, const char *ending);

/* Classes move between the modules of a Python package from one version to the next, but keep their names.
 * `package` ends with a dot. A class from another package keeps its whole path. */
const char *bd_class_within(const char *package, const char *name);

/* `scope`, and then a stored tensor's name as transformers spells it today, without the base model's `prefix`. */
bd_status bd_present_name(bd_arena *arena, const char *prefix, const char *scope, const char *stored, const char **out);

enum { BD_MAX_ALIASES = BD_MAX_SYNONYMS + 1 };

/* The present names under which a tensor may be stored, best first. Gives their count. */
int bd_aliases(const bd_family *family, bool is_tied, const char *name, const char *out[BD_MAX_ALIASES]);
