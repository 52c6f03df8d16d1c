/* Paths, and whole reads and writes. `path` names the file in errors. */
#pragma once

#include <limits.h>

#include "base/arena.h"
#include "base/buffer.h"

BD_BEGIN_C

typedef char bd_path[PATH_MAX];

/* Fails if the result is too long. */
bd_status bd_path_printf(bd_path path, const char *format, ...) BD_PRINTF(2);

/* What follows the last slash. */
const char *bd_base_name(const char *path);

/* `name` in the folder that holds `neighbour`. */
bd_status bd_path_beside(bd_path path, const char *neighbour, const char *name);

/* Where a chain of links at the end of `path` leads, even if nothing is there yet. */
bd_status bd_follow_links(bd_path out, const char *path);

/* `prefix` and 16 random digits: a name that no other process, on any host, will choose. */
bd_status bd_unique_path(bd_path path, const char *prefix);

/* "cannot <action> <path>: <errno's text>" */
#define bd_fail_on(action, path) (bd_set_file_error(action, path), BD_ERR_IO)
void bd_set_file_error(const char *action, const char *path);

/* With its parents. It may exist already. */
bd_status bd_make_folders(const char *path);

/* True also for a link whose target is gone, so that opening it reports the loss. */
bool bd_file_exists(const char *path);

/* It may be gone already. */
bd_status bd_remove_file(const char *path);

/* Reads a regular file. A NUL follows the text. */
bd_status bd_file_read(bd_arena *arena, const char *path, bd_text *out);

/* Fails if the file ends early. */
bd_status bd_read_at(int descriptor, const char *path, void *to, size_t bytes, int64_t offset);

bd_status bd_write(int descriptor, const char *path, const void *from, size_t bytes);

/* Also moves the descriptor to the new end. */
bd_status bd_truncate(int descriptor, const char *path, int64_t size);

/* Starts these bytes on their way to the disk, so that a sync has less to wait for. That reports any failure. */
void bd_start_sync(int descriptor, int64_t offset, int64_t bytes);

/* Waits until a folder's names are on the disk. */
bd_status bd_sync(const char *path);

/* Waits until what the descriptor wrote is on the disk, and fails unless the file then has `size` bytes. */
bd_status bd_sync_written(int descriptor, const char *path, int64_t size);

/* For a descriptor that wrote: NFS reports a full quota only here. Accepts and leaves -1. */
bd_status bd_close_written(int *descriptor, const char *path);

/* Gives `path` the permissions of the file `old`, if there is one, and its owners as far as this user may. */
bd_status bd_inherit_access(const char *path, const char *old);

/* A hidden file beside `target`, which takes that name only once it is whole and on the disk. Rival writers each have
 * their own, so none needs a lock. */
#define BD_DRAFT_PREFIX ".draft-"
typedef struct {
  const char *target;
  bd_path path;
  int descriptor; /* reads too; leave it at the end of what was written */
} bd_file_draft;

bd_status bd_draft_open(bd_file_draft *draft, const char *target);

/* If writing it gave a `status` of BD_OK, replaces the target, whose permissions stay. Otherwise only removes it. */
bd_status bd_draft_close(bd_file_draft *draft, bd_status status);

/* Whoever reads `path`, also after a crash, finds the old content or all of one writer's new. */
bd_status bd_file_replace(const char *path, bd_text content);

/* For a path that the user gave: follows links, and also takes a device or a pipe. Fails if the buffer has. */
bd_status bd_file_write(const char *path, const bd_buffer *content);

/* For a file that a command writes anew each time: whether `path` starts with the `opening` of that kind. */
bool bd_file_opens_with(const char *path, const char *opening);

/* Whether writing such a file would lose something else. */
bool bd_file_holds_other(const char *path, const char *opening);

BD_END_C
