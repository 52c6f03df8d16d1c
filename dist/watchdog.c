#include "dist/watchdog.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "dist/mpi_group.h"

enum { TICKS_PER_DEADLINE = 16, NAME_BYTES = 128 };

static struct {
  bd_group ring;
  double seconds;
  void (*give_up)(void);
  char watched[NAME_BYTES];
  atomic_uint marks; /* odd while busy */
  pthread_t thread;
  sem_t stop;
  bool running;
} dog;

static int neighbour(int step) { return (dog.ring.rank + dog.ring.size + step) % dog.ring.size; }

/* False once stopped. */
static bool sleep_one_tick(void) {
  struct timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  const int64_t nanoseconds = until.tv_nsec + (int64_t)(1e9 * dog.seconds / TICKS_PER_DEADLINE);
  until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
  return sem_clockwait(&dog.stop, CLOCK_MONOTONIC, &until) != 0;
}

/* Sends a beat, and tells whether any has come. It never waits, since the link may be dead. */
static bool exchange_beats(void) {
  const MPI_Comm ring = bd_communicator(&dog.ring);
  MPI_Request request;
  MPI_Isend(NULL, 0, MPI_BYTE, neighbour(1), 0, ring, &request);
  MPI_Request_free(&request);
  bool heard = false;
  /* A probe makes only one step of progress, and a transport may be polled only on some steps. */
  for (int misses = 0, arrived; misses < 64; misses += !arrived) {
    MPI_Iprobe(neighbour(-1), 0, ring, &arrived, MPI_STATUS_IGNORE);
    if (arrived) MPI_Recv(NULL, 0, MPI_BYTE, neighbour(-1), 0, ring, MPI_STATUS_IGNORE);
    heard |= arrived;
  }
  return heard;
}

/* Time is counted in ticks, so that a job that is suspended whole wakes up with its deadlines intact. */
static void *watch(void *unused) {
  int silent = 0, busy = 0;
  for (unsigned seen = 0; sleep_one_tick();) {
    const unsigned marks = dog.marks;
    busy = marks == seen && marks % 2 ? busy + 1 : 0;
    seen = marks;
    silent = dog.ring.size == 1 || exchange_beats() ? 0 : silent + 1;
    if (silent == TICKS_PER_DEADLINE) {
      bd_set_error("%s has been silent for %g s (--timeout): it or the link to it has stalled", dog.watched,
                   dog.seconds);
      dog.give_up();
    }
    /* A frozen rank also holds up its replica's batch, and its name is the better message. */
    if (busy == TICKS_PER_DEADLINE * 3 / 2) {
      bd_set_error("one batch has taken over %g s (--timeout): the device or a rank of this replica has stalled",
                   dog.seconds);
      dog.give_up();
    }
  }
  return unused;
}

bd_status bd_watchdog_start(const bd_group *world, double seconds, void (*give_up)(void)) {
  dog.ring = bd_group_split(world, 0);
  dog.seconds = seconds;
  dog.give_up = give_up;
  char name[NAME_BYTES] = "";
  snprintf(name, sizeof name, "%s", bd_who_am_i());
  MPI_Sendrecv(name, NAME_BYTES, MPI_BYTE, neighbour(1), 0, dog.watched, NAME_BYTES, MPI_BYTE, neighbour(-1), 0,
               bd_communicator(&dog.ring), MPI_STATUS_IGNORE);
  sem_init(&dog.stop, 0, 0);
  const int error = pthread_create(&dog.thread, NULL, watch, NULL);
  dog.running = !error;
  return bd_agree(world, error ? bd_fail(BD_ERR_MEMORY, "cannot start a thread: %s", strerror(error)) : BD_OK);
}

void bd_watchdog_busy(bool busy) { dog.marks += dog.marks % 2 != busy; }

/* The ring's communicator is left to MPI_Finalize, since beats may still be on their way. */
void bd_watchdog_stop(void) {
  bd_barrier(&dog.ring);
  if (!dog.running) return;
  sem_post(&dog.stop);
  pthread_join(dog.thread, NULL);
  dog.running = false;
}
