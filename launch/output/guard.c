#include "launch/output/guard.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct bd_file_id {
  uint64_t device, inode;
} file_id;

static int by_id(const void *a, const void *b) { return memcmp(a, b, sizeof(file_id)); }

/* False unless it is a regular file. "-" stands for the descriptor `standard`. */
static bool identify(const char *path, int standard, file_id *id) {
  struct stat info;
  if (strcmp(path, "-") ? stat(path, &info) : fstat(standard, &info)) return false;
  *id = (file_id){info.st_dev, info.st_ino};
  return S_ISREG(info.st_mode);
}

bd_status bd_guard_inputs(bd_arena *arena, bd_output *output, const bd_source *sources, int count) {
  BD_CHECK(BD_NEW(arena, output->inputs, count));
  output->input_count = 0;
  for (int i = 0; i < count; i++)
    if (identify(sources[i].path, STDIN_FILENO, &output->inputs[output->input_count])) output->input_count++;
  qsort(output->inputs, output->input_count, sizeof(file_id), by_id);
  return BD_OK;
}

bd_status bd_check_not_input(const bd_output *output, const char *path) {
  file_id id;
  if (!output->input_count || !identify(path, STDOUT_FILENO, &id) ||
      !bsearch(&id, output->inputs, output->input_count, sizeof id, by_id))
    return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s is also an input", strcmp(path, "-") ? path : "standard output");
}

bd_status bd_check_writable(const bd_output *output, const char *path) {
  struct stat info;
  if (stat(path, &info) == 0) {
    BD_CHECK(bd_check_not_input(output, path));
    if (S_ISDIR(info.st_mode)) return bd_fail(BD_ERR_IO, "cannot write %s: it is a folder", path);
    return access(path, W_OK) ? bd_fail_on("write", path) : BD_OK;
  }
  if (errno != ENOENT) return bd_fail_on("write", path);
  bd_path folder;
  BD_CHECK(bd_path_beside(folder, path, "."));
  return access(folder, W_OK) ? bd_fail_on("write", path) : BD_OK;
}

bd_status bd_may_create(const bd_output *output, const char *path) {
  if (output->overwrite || !bd_file_exists(path)) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s already exists; --overwrite replaces it", path);
}

bd_status bd_check_files(const bd_output *output, const char *target, bd_file_check *check) {
  for (bd_role role = 0; role < BD_ROLES; role++) {
    bd_path path;
    BD_CHECK(bd_role_path(path, output, target, role));
    if (*path) BD_CHECK(check(output, path));
  }
  return BD_OK;
}

/* The one name of a file whose folder exists. */
static bd_status resolve(bd_path out, const char *path) {
  bd_path file, folder, real;
  BD_CHECK(bd_follow_links(file, path));
  BD_CHECK(bd_path_beside(folder, file, "."));
  return bd_path_printf(out, "%s/%s", realpath(folder, real) ? real : folder, bd_base_name(file));
}

static bool would_be_written(const bd_output *output, const char *path) {
  bd_path file, place;
  file_id a, b;
  if (output->kind == BD_TO_STREAM)
    return identify(path, STDOUT_FILENO, &a) && identify(output->path, STDOUT_FILENO, &b) && by_id(&a, &b) == 0;
  const bool in_folder = output->kind == BD_TO_FOLDER;
  const bool known = in_folder ? realpath(output->path, place) != NULL : resolve(place, output->path) == BD_OK;
  if (!known || resolve(file, path) != BD_OK || strncmp(file, place, strlen(place)) != 0) return false;
  const char *rest = in_folder ? "/@(_manifest.json|.*|*/.*|*.@(npy|jsonl|parquet))"
                               : "?(.ids.jsonl|.errors.jsonl|.partial|.partial/*)";
  return fnmatch(rest, file + strlen(place), FNM_EXTMATCH) == 0;
}

bd_status bd_check_report_path(const bd_output *output, const char *option, const char *path, const char *opening) {
  if (strcmp(path, "-") == 0) return bd_fail(BD_ERR_USAGE, "%s takes a file's name, not -", option);
  BD_CHECK(bd_check_writable(output, path));
  return bd_file_holds_other(path, opening) ? bd_may_create(output, path) : BD_OK;
}

bd_status bd_check_stats_path(const bd_output *output, const char *path) {
  if (strcmp(path, "-") != 0 && would_be_written(output, path))
    return bd_fail(BD_ERR_USAGE, "--stats and --output would write the same file");
  return bd_check_report_path(output, "--stats", path, BD_STATS_OPENING);
}
