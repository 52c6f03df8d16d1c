/* Preloaded into a job to make a fault happen at an exact place. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A variable of this name holds a pattern for the ending of the paths that it applies to. */
static int applies(const char *fault, const char *path) {
  char pattern[PATH_MAX];
  if (!getenv(fault)) return 0;
  snprintf(pattern, sizeof pattern, "*%s", getenv(fault));
  return fnmatch(pattern, path, 0) == 0;
}

static int applies_to_open(const char *fault, int descriptor) {
  char link[32], path[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return getenv(fault) && readlink(link, path, sizeof path - 1) > 0 && applies(fault, path) &&
         (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

/* Makes the folder `held` in the working folder, and goes on once the test has removed it. It happens once. */
static void hold(void) {
  static atomic_flag has_held = ATOMIC_FLAG_INIT;
  if (atomic_flag_test_and_set(&has_held) || mkdir("held", 0777)) return;
  while (access("held", F_OK) == 0) usleep(1000);
}

static double seconds_now(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* KILL_AT_STEP counts the changes to relative paths, since MPI has files of its own. */
static void before_change(const char *path) {
  static atomic_long steps;
  const char *fatal_step = getenv("KILL_AT_STEP");
  if (fatal_step && path[0] != '/' && ++steps == strtol(fatal_step, NULL, 10)) raise(SIGKILL);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int rename(const char *from, const char *to) {
  before_change(to);
  if (applies("KILL_AT", to)) raise(SIGKILL);
  if (applies("HOLD_AT", to)) hold();
  while (applies("HANG_AT", to)) pause();
  for (const double start = seconds_now(); applies("SLOW_AT", to) && seconds_now() - start < 3;) continue;
  return __extension__((__typeof__(&rename))dlsym(RTLD_NEXT, "rename"))(from, to);
}

int unlink(const char *path) {
  before_change(path);
  return __extension__((__typeof__(&unlink))dlsym(RTLD_NEXT, "unlink"))(path);
}

/* As on NFS, only a descriptor that could write learns of the failure. */
int close(int descriptor) {
  const int fails = applies_to_open("FAIL_CLOSE_AT", descriptor);
  const int result = __extension__((__typeof__(&close))dlsym(RTLD_NEXT, "close"))(descriptor);
  if (fails) errno = EDQUOT;
  return fails ? -1 : result;
}

/* SHORTEN_AT loses the file's last byte without a word. */
int fsync(int descriptor) {
  struct stat info;
  if (applies_to_open("FAIL_SYNC_AT", descriptor)) {
    errno = EDQUOT;
    return -1;
  }
  if (applies_to_open("SHORTEN_AT", descriptor) && fstat(descriptor, &info) == 0)
    return ftruncate(descriptor, info.st_size - 1);
  return __extension__((__typeof__(&fsync))dlsym(RTLD_NEXT, "fsync"))(descriptor);
}

/* With LOCAL_FLOCK, each job is as if on a host of its own under Lustre's localflock. */
int flock(int descriptor, int kind) {
  return getenv("LOCAL_FLOCK") ? 0 : __extension__((__typeof__(&flock))dlsym(RTLD_NEXT, "flock"))(descriptor, kind);
}

/* With FAST_CLOCK, a second counts as a minute. */
int clock_gettime(clockid_t clock, struct timespec *now) {
  const int result = __extension__((__typeof__(&clock_gettime))dlsym(RTLD_NEXT, "clock_gettime"))(clock, now);
  if (clock != CLOCK_MONOTONIC || !getenv("FAST_CLOCK")) return result;
  const long nanoseconds = 60 * now->tv_nsec;
  *now = (struct timespec){60 * now->tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
  return result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
