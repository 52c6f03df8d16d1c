#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool bd_file_exists(const char *path) {
  struct stat info;
  return lstat(path, &info) == 0;
}

bd_status bd_file_read(bd_arena *arena, const char *path, bd_text *out) {
  bd_status status = BD_OK;
  struct stat info;
  char *data;
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fstat(descriptor, &info))
    BD_TRY(bd_fail(BD_ERR_IO, "cannot read %s: %s", path, strerror(errno)));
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
    if (got < 0 && errno != EINTR) return bd_fail(BD_ERR_IO, "cannot read %s: %s", path, strerror(errno));
    if (got > 0) done += got;
  }
  return BD_OK;
}

bd_status bd_write(int descriptor, const char *path, const void *from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t put = write(descriptor, (const char *)from + done, bytes - done);
    if (put < 0 && errno != EINTR) return bd_fail(BD_ERR_IO, "cannot write %s: %s", path, strerror(errno));
    if (put > 0) done += put;
  }
  return BD_OK;
}
