#include "launch/console.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/printable.h"
#include "base/random.h"
#include "dist/world.h"

enum { BAR_CELLS = 20, LINE_COLUMNS = 79, LOG_SECONDS = 60, REMEMBERED_NOTICES = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool on_terminal, bar_shown;
static double last_progress;

/* Under mpirun a rank's stderr is a pipe, and mpirun's own is what the user sees. */
static bool stderr_is_terminal(void) {
  if (!getenv("OMPI_COMM_WORLD_SIZE")) return isatty(STDERR_FILENO);
  char link[64], target[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/%d/fd/2", getppid());
  return readlink(link, target, sizeof target - 1) > 0 && (strstr(target, "/dev/pts/") || strstr(target, "/dev/tty"));
}

/* Each file of a folder may give the same one. */
static void show_notice_once(const char *line) {
  static uint64_t shown[REMEMBERED_NOTICES], count;
  const uint64_t hash = bd_random_seed(line);
  bool is_new = true;
  pthread_mutex_lock(&lock);
  for (int i = 0; i < REMEMBERED_NOTICES; i++) is_new &= shown[i] != hash;
  if (is_new) shown[count++ % REMEMBERED_NOTICES] = hash;
  pthread_mutex_unlock(&lock);
  if (is_new) bd_console_line(line);
}

void bd_console_open(int rank) {
  on_terminal = stderr_is_terminal();
  last_progress = bd_now();
  if (rank == 0) bd_on_notice(show_notice_once);
}

void bd_console_line(const char *line) {
  pthread_mutex_lock(&lock);
  fprintf(stderr, "%sbert_dist: %s\n", bar_shown ? "\r\033[K" : "", bd_printable(line).text);
  bar_shown = false;
  pthread_mutex_unlock(&lock);
}

void bd_console_progress(double share, const char *details) {
  if (bd_now() - last_progress < (on_terminal ? 0.1 : LOG_SECONDS)) return;
  last_progress = bd_now();
  char line[256] = "", *end = line;
  if (share >= 0 && on_terminal) {
    *end++ = '[';
    for (int cell = 0; cell < BAR_CELLS; cell++) *end++ = cell < (int)(share * BAR_CELLS) ? '#' : '.';
    end = stpcpy(end, "] ");
  }
  if (share >= 0) end += snprintf(end, 16, "%d%%, ", (int)(100 * share));
  snprintf(end, line + sizeof line - end, "%s", details);
  if (!on_terminal) {
    bd_console_line(line);
    return;
  }
  pthread_mutex_lock(&lock);
  fprintf(stderr, "\r%.*s\033[K", LINE_COLUMNS, line);
  bar_shown = true;
  pthread_mutex_unlock(&lock);
}

void bd_console_abort(void) {
  bd_set_error("%s: %s", bd_who_am_i(), bd_error());
  bd_console_line(bd_error());
  bd_world_abort(EXIT_FAILURE);
}

void bd_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  const int error = pthread_create(thread, NULL, run, argument);
  if (!error) return;
  bd_set_error("cannot start a thread: %s", strerror(error));
  bd_console_abort();
}
