#include "launch/input/watch.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "launch/input/stream.h"

static const double SECONDS_BETWEEN_LOOKS = 0.1;

static bool look(const bd_source *source, struct stat *info) {
  return (strcmp(source->path, "-") == 0 ? fstat(STDIN_FILENO, info) : stat(source->path, info)) == 0;
}

static bd_status changed(const bd_source *source, const char *how) {
  return bd_fail(BD_ERR_IO, "%s %s while the job ran; run it again once the file is at rest",
                 bd_source_label(source->path), how);
}

bd_status bd_watch_start(bd_watch *watch, const bd_source *source) {
  *watch = (bd_watch){0};
  if (!look(source, &watch->opened) || !S_ISREG(watch->opened.st_mode)) return BD_OK; /* Opening reports a loss. */
  const bool is_as_listed =
      watch->opened.st_size == source->bytes && bd_modified_at(&watch->opened) == source->modified;
  if (source->bytes >= 0 && !is_as_listed) return changed(source, "was changed");
  watch->source = source;
  return BD_OK;
}

bd_status bd_watch_check(bd_watch *watch, bool last) {
  const bd_source *source = watch->source;
  if (!source || (!last && bd_now() < watch->next_look)) return BD_OK;
  watch->next_look = bd_now() + SECONDS_BETWEEN_LOOKS;
  if (last) watch->source = NULL;
  struct stat now;
  if (!look(source, &now))
    return errno == ENOENT || errno == ESTALE ? changed(source, "was removed") : bd_fail_on("read", source->path);
  if (now.st_ino != watch->opened.st_ino) return changed(source, "was replaced");
  if (now.st_size < watch->opened.st_size) return changed(source, "was cut short");
  const bool is_same = now.st_size == watch->opened.st_size && bd_modified_at(&now) == bd_modified_at(&watch->opened);
  return is_same ? BD_OK : changed(source, "was changed");
}
