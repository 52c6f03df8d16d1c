#include "dist/watchdog.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "dist/mpi_group.h"

enum { BEAT_TAG, GREETING_TAG };
enum { TICKS_PER_DEADLINE = 16, NAME_BYTES = 128, MOST_THREADS = 64 };

typedef enum { IDLE, BUSY, AT_FILES } activity;

typedef struct {
  _Atomic activity doing;
  _Atomic int64_t marks;
  _Atomic clockid_t processor_time;
  int64_t last_progress; /* this and the next are the watchdog's own */
  int stuck_ticks;
} watched_thread;

static struct {
  bd_group ring;
  double seconds;
  void (*give_up)(void);
  char watched[NAME_BYTES];
  watched_thread threads[MOST_THREADS];
  atomic_uint thread_count;
  pthread_t thread;
  sem_t stop;
  bool running;
  int64_t beats_sent, beats_heard;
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

/* Passes `mine` on round the ring, and takes the watched rank's. */
static void greet(const void *mine, void *theirs, int bytes) {
  MPI_Sendrecv(mine, bytes, MPI_BYTE, neighbour(1), GREETING_TAG, theirs, bytes, MPI_BYTE, neighbour(-1), GREETING_TAG,
               bd_communicator(&dog.ring), MPI_STATUS_IGNORE);
}

static void receive_beat(void) {
  MPI_Recv(NULL, 0, MPI_BYTE, neighbour(-1), BEAT_TAG, bd_communicator(&dog.ring), MPI_STATUS_IGNORE);
  dog.beats_heard++;
}

/* Sends a beat, and tells whether any has come. It never waits, since the link may be dead. */
static bool exchange_beats(void) {
  const MPI_Comm ring = bd_communicator(&dog.ring);
  MPI_Request request;
  MPI_Isend(NULL, 0, MPI_BYTE, neighbour(1), BEAT_TAG, ring, &request);
  MPI_Request_free(&request);
  dog.beats_sent++;
  const int64_t heard_before = dog.beats_heard;
  /* A probe makes only one step of progress, and a transport may be polled only on some steps. */
  for (int misses = 0, arrived; misses < 64; misses += !arrived) {
    MPI_Iprobe(neighbour(-1), BEAT_TAG, ring, &arrived, MPI_STATUS_IGNORE);
    if (arrived) receive_beat();
  }
  return dog.beats_heard > heard_before;
}

static void check_thread(watched_thread *thread) {
  const activity doing = thread->doing;
  struct timespec used = {0};
  if (doing == AT_FILES) clock_gettime(thread->processor_time, &used);
  const int64_t progress = thread->marks + used.tv_sec * 1000000000 + used.tv_nsec;
  thread->stuck_ticks = doing != IDLE && progress == thread->last_progress ? thread->stuck_ticks + 1 : 0;
  thread->last_progress = progress;
  /* A frozen rank also holds up its replica's batch, and its name is the better message. */
  if (thread->stuck_ticks < TICKS_PER_DEADLINE * 3 / 2) return;
  bd_set_error("one step has taken over %g s (--timeout): %s has stalled", dog.seconds,
               doing == AT_FILES ? "a file system" : "the device or a rank of this replica");
  dog.give_up();
}

/* Time is counted in ticks, so that a job that is suspended whole wakes up with its deadlines intact. */
static void *watch(void *unused) {
  for (int silent = 0; sleep_one_tick();) {
    silent = dog.ring.size == 1 || exchange_beats() ? 0 : silent + 1;
    if (silent == TICKS_PER_DEADLINE) {
      bd_set_error("%s has been silent for %g s (--timeout): it or the link to it has stalled", dog.watched,
                   dog.seconds);
      dog.give_up();
    }
    for (int i = 0; i < MOST_THREADS; i++) check_thread(&dog.threads[i]);
  }
  return unused;
}

bd_status bd_watchdog_start(const bd_group *world, double seconds, void (*give_up)(void)) {
  dog.ring = bd_group_split(world, 0);
  dog.seconds = seconds;
  dog.give_up = give_up;
  char name[NAME_BYTES] = "";
  snprintf(name, sizeof name, "%s", bd_who_am_i());
  greet(name, dog.watched, NAME_BYTES);
  sem_init(&dog.stop, 0, 0);
  const int error = pthread_create(&dog.thread, NULL, watch, NULL);
  dog.running = !error;
  return bd_agree(world, error ? bd_fail(BD_ERR_MEMORY, "cannot start a thread: %s", strerror(error)) : BD_OK);
}

static void mark(activity doing) {
  static _Thread_local watched_thread *self;
  if (!self) {
    self = &dog.threads[dog.thread_count++ % MOST_THREADS];
    clockid_t clock;
    pthread_getcpuclockid(pthread_self(), &clock);
    self->processor_time = clock;
  }
  self->marks++;
  self->doing = doing;
}

void bd_watchdog_busy(bool busy) { mark(busy ? BUSY : IDLE); }

void bd_watchdog_at_files(bool busy) { mark(busy ? AT_FILES : IDLE); }

void bd_watchdog_stop(void) {
  bd_barrier(&dog.ring);
  if (dog.running) {
    sem_post(&dog.stop);
    pthread_join(dog.thread, NULL);
  }
  dog.running = false;
  /* MPI may not end while a message has yet to be received, and UCX complains of each. */
  int64_t beats;
  greet(&dog.beats_sent, &beats, sizeof beats);
  while (dog.beats_heard < beats) receive_beat();
  bd_group_free(&dog.ring);
}
