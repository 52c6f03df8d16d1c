/* Preloaded into a job to make a fault happen at an exact place. */
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A variable of this name holds the ending of the paths that it applies to. */
static int applies(const char *fault, const char *path) {
  const char *ending = getenv(fault);
  return ending && strlen(path) >= strlen(ending) && strcmp(path + strlen(path) - strlen(ending), ending) == 0;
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
  while (applies("HANG_AT", to)) pause();
  for (const double start = seconds_now(); applies("SLOW_AT", to) && seconds_now() - start < 3;) continue;
  return __extension__((__typeof__(&rename))dlsym(RTLD_NEXT, "rename"))(from, to);
}

int unlink(const char *path) {
  before_change(path);
  return __extension__((__typeof__(&unlink))dlsym(RTLD_NEXT, "unlink"))(path);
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
