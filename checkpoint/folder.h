/* The files of a model, by their names within it. The hub supplies each when it is first looked for, so the code that
 * reads a folder is also the list of what to download. */
#pragma once

#include "base/settings.h"

typedef struct {
  bd_arena *arena; /* holds the paths, and all that is read */
  const char *root;
  const char *name; /* of the model, for errors */

  /* For a hub model only. `fetch` puts the file under `root` if the model has one of that name. */
  bd_status (*fetch)(void *context, const char *name);
  void *context;
} bd_folder;

/* A folder on disk. Fails if `path` is none. */
bd_status bd_folder_open(bd_arena *arena, const char *path, bd_folder *out);

/* True if `name` is relative and has no empty, "." or ".." step, no backslash and no control character. */
bool bd_stays_inside(const char *name);

/* Where a file would be. `part` is "" or a subfolder with its final slash. */
bd_status bd_folder_path(const bd_folder *folder, const char *part, const char *file, const char **path);

/* As bd_folder_path, but fetches the file, and gives NULL if there is none. */
bd_status bd_folder_find(const bd_folder *folder, const char *part, const char *file, const char **path);

/* A file that is absent reads as one with no settings, unless it is `required`. */
bd_status bd_folder_settings(const bd_folder *folder, const char *part, const char *file, bool required,
                             bd_settings *out);
