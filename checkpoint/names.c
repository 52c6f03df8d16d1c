#include "checkpoint/names.h"

#include <string.h>

int bd_stem_size(const char *name, const char *ending) {
  const int stem = (int)strlen(name) - (int)strlen(ending);
  return stem >= 0 && strcmp(name + stem, ending) == 0 ? stem : -1;
}

static bool starts_with(const char *name, const char *start) { return strncmp(name, start, strlen(start)) == 0; }

const char *bd_class_within(const char *package, const char *name) {
  return starts_with(name, package) ? strrchr(name, '.') + 1 : name;
}

bd_status bd_present_name(bd_arena *arena, const char *prefix, const char *scope, const char *stored,
                          const char **out) {
  static const struct {
    const char *old, *present;
  } endings[] = {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}};
  if (starts_with(stored, prefix)) stored += strlen(prefix);
  for (size_t i = 0; i < BD_COUNT(endings); i++) {
    const int stem = bd_stem_size(stored, endings[i].old);
    if (stem >= 0) return bd_arena_printf(arena, out, "%s%.*s%s", scope, stem, stored, endings[i].present);
  }
  return bd_arena_printf(arena, out, "%s%s", scope, stored);
}

int bd_aliases(const bd_family *family, bool is_tied, const char *name, const char *out[BD_MAX_ALIASES]) {
  int count = 0;
  bool is_synonym = false;
  for (; count < BD_MAX_SYNONYMS && family->synonyms[count]; count++) {
    out[count] = family->synonyms[count];
    is_synonym |= strcmp(out[count], name) == 0;
  }
  if (!is_synonym) {
    out[0] = name;
    count = 1;
  }
  if (is_tied && strcmp(name, family->weights.table) == 0) out[count++] = family->weights.decoder;
  return count;
}
