#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };

bd_status bd_path_printf(bd_path path, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int size = vsnprintf(path, PATH_MAX, format, arguments);
  va_end(arguments);
  return size < PATH_MAX ? BD_OK : bd_fail(BD_ERR_IO, "a path is too long: %.200s...", path);
}

const char *bd_base_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

bd_status bd_path_beside(bd_path path, const char *neighbour, const char *name) {
  return bd_path_printf(path, "%.*s%s", (int)(bd_base_name(neighbour) - neighbour), neighbour, name);
}

bd_status bd_follow_links(bd_path out, const char *path) {
  BD_CHECK(bd_path_printf(out, "%s", path));
  for (int links = 0; links < MOST_LINKS; links++) {
    bd_path content = "", next;
    if (readlink(out, content, sizeof content - 1) < 0) break;
    BD_CHECK(bd_path_beside(next, content[0] == '/' ? "" : out, content));
    memcpy(out, next, sizeof next);
  }
  return BD_OK;
}

bd_status bd_unique_path(bd_path path, const char *prefix) {
  uint64_t number;
  if (getrandom(&number, sizeof number, 0) < 0) return bd_fail_on("get", "a random number");
  return bd_path_printf(path, "%s%016" PRIx64, prefix, number);
}

void bd_set_file_error(const char *action, const char *path) {
  bd_set_error("cannot %s %s: %s", action, path, strerror(errno));
}

bd_status bd_make_folders(const char *path) {
  bd_path folder;
  BD_CHECK(bd_path_printf(folder, "%s/", path));
  for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
    struct stat info;
    *slash = '\0';
    if (mkdir(folder, 0777) == 0) continue;
    const int reason = errno;
    if (stat(folder, &info) == 0 && S_ISDIR(info.st_mode)) continue;
    errno = reason;
    return bd_fail_on("create the folder", folder);
  }
  return BD_OK;
}

bool bd_file_exists(const char *path) {
  struct stat info;
  return lstat(path, &info) == 0;
}

bd_status bd_remove_file(const char *path) {
  return unlink(path) && errno != ENOENT ? bd_fail_on("remove", path) : BD_OK;
}

bd_status bd_file_read(bd_arena *arena, const char *path, bd_text *out) {
  bd_status status = BD_OK;
  struct stat info;
  char *data;
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fstat(descriptor, &info)) BD_TRY(bd_fail_on("read", path));
  BD_TRY(BD_NEW(arena, data, info.st_size + 1));
  BD_TRY(bd_read_at(descriptor, path, data, info.st_size, 0));
  *out = (bd_text){data, info.st_size};
done:
  if (descriptor >= 0) close(descriptor);
  return status;
}

bd_status bd_read_at(int descriptor, const char *path, void *to, size_t bytes, int64_t offset) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor, (char *)to + done, bytes - done, offset + done);
    if (got == 0) return bd_fail(BD_ERR_IO, "%s ends early, at byte %" PRId64, path, offset + done);
    if (got < 0 && errno != EINTR) return bd_fail_on("read", path);
    if (got > 0) done += got;
  }
  return BD_OK;
}

bd_status bd_write(int descriptor, const char *path, const void *from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t put = write(descriptor, (const char *)from + done, bytes - done);
    if (put < 0 && errno != EINTR) return bd_fail_on("write", path);
    if (put > 0) done += put;
  }
  return BD_OK;
}

bd_status bd_truncate(int descriptor, const char *path, int64_t size) {
  /* ext4 takes a file that is cut to nothing, even an empty one, for a rewrite, and flushes it when it is closed. */
  if (lseek(descriptor, 0, SEEK_END) == size) return BD_OK;
  return ftruncate(descriptor, size) || lseek(descriptor, size, SEEK_SET) < 0 ? bd_fail_on("write", path) : BD_OK;
}

void bd_start_sync(int descriptor, int64_t offset, int64_t bytes) {
  sync_file_range(descriptor, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

bd_status bd_sync(const char *path) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  /* EINVAL is a file system that has no notion of syncing a folder. */
  const bd_status status = descriptor < 0 || (fsync(descriptor) && errno != EINVAL) ? bd_fail_on("write", path) : BD_OK;
  if (descriptor >= 0) close(descriptor);
  return status;
}

bd_status bd_sync_written(int descriptor, const char *path, int64_t size) {
  struct stat info;
  if (fsync(descriptor) || fstat(descriptor, &info)) {
    const bd_status status = bd_fail_on("write", path);
    /* Linux keeps the pages that it failed to write, and a later reader would take them for the file. */
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return status;
  }
  if (info.st_size == size) return BD_OK;
  return bd_fail(BD_ERR_IO, "cannot write %s: it has %" PRId64 " bytes after %" PRId64 " were written", path,
                 (int64_t)info.st_size, size);
}

bd_status bd_close_written(int *descriptor, const char *path) {
  const bool failed = *descriptor >= 0 && close(*descriptor);
  *descriptor = -1;
  return failed ? bd_fail_on("write", path) : BD_OK;
}

bd_status bd_inherit_access(const char *path, const char *old) {
  static const char acl_name[] = "system.posix_acl_access";
  struct stat was, is;
  if (stat(old, &was) || !S_ISREG(was.st_mode)) return BD_OK;
  if (stat(path, &is)) return bd_fail_on("write", path);
  mode_t mode = was.st_mode & ACCESSPERMS;
  char acl[4096];
  const ssize_t acl_size = getxattr(old, acl_name, acl, sizeof acl);
  if (acl_size > 0 && setxattr(path, acl_name, acl, acl_size, 0)) return bd_fail_on("keep the permissions of", old);
  const bool same_owners = was.st_uid == is.st_uid && was.st_gid == is.st_gid;
  const bool same_group = same_owners || chown(path, was.st_uid, was.st_gid) == 0 || chown(path, -1, was.st_gid) == 0;
  if (!same_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3; /* The new group gets no more than everyone had. */
  if (mode == (is.st_mode & ACCESSPERMS) || chmod(path, mode) == 0) return BD_OK;
  return bd_fail_on("keep the permissions of", old);
}

bd_status bd_draft_open(bd_file_draft *draft, const char *target) {
  bd_path prefix;
  draft->target = target;
  BD_CHECK(bd_path_beside(prefix, target, BD_DRAFT_PREFIX));
  BD_CHECK(bd_unique_path(draft->path, prefix));
  draft->descriptor = open(draft->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (draft->descriptor < 0) return bd_fail_on("write", target);
  const bd_status status = bd_inherit_access(draft->path, target);
  return status == BD_OK ? BD_OK : bd_draft_close(draft, status);
}

bd_status bd_draft_close(bd_file_draft *draft, bd_status status) {
  if (status != BD_OK) goto done;
  BD_TRY(bd_sync_written(draft->descriptor, draft->target, lseek(draft->descriptor, 0, SEEK_CUR)));
  BD_TRY(bd_close_written(&draft->descriptor, draft->target));
  if (rename(draft->path, draft->target)) status = bd_fail_on("write", draft->target);
done:
  if (draft->descriptor >= 0) close(draft->descriptor);
  if (status != BD_OK) unlink(draft->path);
  return status;
}

bd_status bd_file_replace(const char *path, bd_text content) {
  bd_file_draft draft;
  BD_CHECK(bd_draft_open(&draft, path));
  return bd_draft_close(&draft, bd_write(draft.descriptor, path, content.data, content.size));
}

/* Whether another file can take this one's name. That rules out a device, a pipe, a file that the shell has opened, one
 * that is mounted into a container, and one in a folder that is not the user's to change. */
static bool is_replaceable(const char *path, const char *file) {
  struct statx info;
  bd_path folder;
  if (statx(AT_FDCWD, path, 0, STATX_TYPE, &info)) return true;
  if (strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0 || strncmp(path, "/proc/", 6) == 0)
    return false;
  return S_ISREG(info.stx_mode) && !(info.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
         bd_path_beside(folder, file, ".") == BD_OK && access(folder, W_OK) == 0;
}

bd_status bd_file_write(const char *path, const bd_buffer *content) {
  bd_path file;
  BD_CHECK(bd_buffer_status(content));
  BD_CHECK(bd_follow_links(file, path));
  if (is_replaceable(path, file)) return bd_file_replace(file, (bd_text){content->data, content->size});
  const int descriptor = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
  if (descriptor < 0) return bd_fail_on("write", path);
  const bd_status status = bd_write(descriptor, path, content->data, content->size);
  return close(descriptor) && status == BD_OK ? bd_fail_on("write", path) : status;
}

bool bd_file_opens_with(const char *path, const char *opening) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  while (*opening && fgetc(file) == (unsigned char)*opening) opening++;
  fclose(file);
  return !*opening;
}

bool bd_file_holds_other(const char *path, const char *opening) {
  struct stat info;
  return stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size && !bd_file_opens_with(path, opening);
}
