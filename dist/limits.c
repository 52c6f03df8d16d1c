#include "dist/limits.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

/* Word `index` of the file. Infinite if that is absent, "max" or negative. */
static double number_in(const char *folder, const char *name, int index) {
  bd_path path;
  char line[64] = "", *word = line;
  FILE *file = bd_path_printf(path, "%s/%s", folder, name) == BD_OK ? fopen(path, "re") : NULL;
  if (!file) return INFINITY;
  double number = fgets(line, sizeof line, file) ? strtod(word, &word) : 0;
  if (index) number = strtod(word, NULL);
  fclose(file);
  return number > 0 ? number : INFINITY;
}

/* Both versions' files, in a group and in each one above it. fmin passes over the NaN of infinity / infinity. */
static void apply(bd_limits *limits, const char *root, const char *controller, const char *group) {
  bd_path folder;
  if (bd_path_printf(folder, "%s/sys/fs/cgroup/%s%s", root, controller, group) != BD_OK) return;
  for (const char *top = folder + strlen(folder) - strlen(group);; *strrchr(folder, '/') = '\0') {
    limits->memory_bytes = fmin(limits->memory_bytes, number_in(folder, "memory.max", 0));
    limits->memory_bytes = fmin(limits->memory_bytes, number_in(folder, "memory.limit_in_bytes", 0));
    limits->cores = fmin(limits->cores, number_in(folder, "cpu.max", 0) / number_in(folder, "cpu.max", 1));
    limits->cores =
        fmin(limits->cores, number_in(folder, "cpu.cfs_quota_us", 0) / number_in(folder, "cpu.cfs_period_us", 0));
    if (!*top) return;
  }
}

bd_limits bd_read_limits(const char *root) {
  bd_limits limits = {INFINITY, INFINITY};
  bd_path line;
  FILE *groups = bd_path_printf(line, "%s/proc/self/cgroup", root) == BD_OK ? fopen(line, "re") : NULL;
  while (groups && fgets(line, sizeof line, groups)) { /* number:controllers:/group */
    char *rest = line;
    strsep(&rest, ":");
    const char *controller = strsep(&rest, ":"), *group = strsep(&rest, "\n");
    if (group && *group == '/') apply(&limits, root, controller, group);
  }
  if (groups) fclose(groups);
  return limits;
}
