/* Faults of one kind of work, as in BD_EMULATED_FAULT=hang-graph. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/cuda/emulator/emulator.h"

enum { SLOW_MILLISECONDS = 1000 };

static bool trapped;

bool has_trapped(void) { return trapped; }

static bool has_fault(const char *fault, const char *work) {
  char name[64];
  snprintf(name, sizeof name, "%s-%s", fault, work);
  return emulated_fault(name);
}

bool goes_wrong(cudaStream_t stream, const char *work) {
  if (has_fault("slow", work)) spend_time(stream, SLOW_MILLISECONDS);
  if (has_fault("crash", work)) raise(SIGKILL);
  while (has_fault("hang", work)) pause();
  trapped |= has_fault("trap", work);
  return has_fault("wrong", work);
}
