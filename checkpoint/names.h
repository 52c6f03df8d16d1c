/* The several spellings that Python's classes and a model's tensors have had. */
#pragma once

#include "base/arena.h"
#include "checkpoint/config.h"

/* How much of `name` comes before `ending`, or -1 if it ends otherwise. */
int bd_stem_size(const char *name, const char *ending);

/* Classes move between the modules of a Python package from one version to the next, but keep their names.
 * `package` ends with a dot. A class from another package keeps its whole path. */
const char *bd_class_within(const char *package, const char *name);

/* `scope`, and then a stored tensor's name as transformers spells it today, without the base model's prefix. */
bd_status bd_present_name(bd_arena *arena, bd_family family, const char *scope, const char *stored, const char **out);

/* The word embeddings, and the LM head's matrix that may be tied to them. */
const char *bd_table_name(bd_family family);
const char *bd_decoder_name(bd_family family);

enum { BD_MAX_ALIASES = 4 };

/* The present names under which a tensor may be stored, best first. Gives their count. */
int bd_aliases(const bd_config *config, const char *name, const char *out[BD_MAX_ALIASES]);
