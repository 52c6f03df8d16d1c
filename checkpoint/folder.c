#include "checkpoint/folder.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

bd_status bd_folder_open(bd_arena *arena, const char *path, bd_folder *out) {
  struct stat info;
  if (stat(path, &info))
    return errno == ENOENT ? bd_fail(BD_ERR_MODEL, "%s: no such folder exists", path)
                           : bd_fail_on("open the folder", path);
  if (!S_ISDIR(info.st_mode)) return bd_fail(BD_ERR_MODEL, "%s is a file: name the folder that holds the model", path);
  int size = (int)strlen(path);
  while (size > 1 && path[size - 1] == '/') size--;
  *out = (bd_folder){.arena = arena, .name = path};
  return bd_arena_printf(arena, &out->root, "%.*s", size, path);
}

bool bd_stays_inside(const char *name) {
  for (const char *c = name; *c; c++)
    if ((unsigned char)*c < ' ' || *c == '\\') return false;
  for (const char *step = name;; step++) {
    const size_t size = strcspn(step, "/");
    if (size <= 2 && strspn(step, ".") == size) return false;
    step += size;
    if (!*step) return true;
  }
}

bd_status bd_folder_path(const bd_folder *folder, const char *part, const char *file, const char **path) {
  return bd_arena_printf(folder->arena, path, "%s/%s%s", folder->root, part, file);
}

bd_status bd_folder_find(const bd_folder *folder, const char *part, const char *file, const char **path) {
  BD_CHECK(bd_folder_path(folder, part, file, path));
  if (folder->fetch) BD_CHECK(folder->fetch(folder->context, *path + strlen(folder->root) + 1));
  if (!bd_file_exists(*path)) *path = NULL;
  return BD_OK;
}

bd_status bd_folder_settings(const bd_folder *folder, const char *part, const char *file, bool required,
                             bd_settings *out) {
  const char *path;
  BD_CHECK(bd_folder_find(folder, part, file, &path));
  if (!path && required) return bd_fail(BD_ERR_MODEL, "%s has no %s%s", folder->name, part, file);
  return bd_settings_read(folder->arena, path, out);
}
