/* The threads of a replica: workers that fetch, tokenise and format chunks, and the one that computes. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "launch/console.h"
#include "launch/job/chunk.h"
#include "launch/job/report.h"
#include "launch/job/station.h"
#include "model/replica.h"

enum { RETRY_MICROSECONDS = 2000 };

typedef struct worker {
  struct crew *crew;
  int caller;
  pthread_t thread;
  bd_chunk chunk;
  bd_buffer request, result;
  bool queued;
  struct worker *next_in_queue;
} worker;

typedef struct crew {
  bd_job *job;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  worker *queue; /* oldest first */
  int working;
} crew;

static bd_status compute(worker *w, const bd_ticket *ticket) {
  crew *c = w->crew;
  BD_CHECK(bd_chunk_rewind(&w->chunk, ticket));
  pthread_mutex_lock(&c->lock);
  worker **end = &c->queue;
  while (*end) end = &(*end)->next_in_queue;
  *end = w;
  w->next_in_queue = NULL;
  w->queued = true;
  pthread_cond_broadcast(&c->changed);
  while (w->queued) pthread_cond_wait(&c->changed, &c->lock);
  pthread_mutex_unlock(&c->lock);
  return bd_estimate_check(&w->chunk.estimate, c->job->session, false);
}

/* Turns the chunk in `request` into `result`. */
static void process(worker *w, double *clock) {
  bd_job *job = w->crew->job;
  bd_header header = {.kind = BD_RESULT, .ticket = bd_header_of(&w->request)->ticket};
  header.status = bd_chunk_encode(&w->chunk, bd_body_of(&w->request));
  bd_job_spent(job, BD_TOKENIZE_STAGE, clock);
  if (header.status == BD_OK && job->model.task != BD_TOKENIZE) header.status = compute(w, &header.ticket);
  if (header.status == BD_OK) {
    *clock = bd_now();
    bd_compose_message(&w->result, header);
    header.status = bd_chunk_format(&w->chunk, &w->result);
  }
  if (header.status == BD_OK) return;
  bd_compose_message(&w->result, header);
  bd_buffer_printf(&w->result, "%s", bd_error());
}

static bool should_stop(const bd_job *job) {
  return job->station ? bd_station_stopped(job->station) : bd_job_asked_to_stop();
}

static void drain_station(worker *w, int station) {
  bd_job *job = w->crew->job;
  bd_compose_message(&w->request, (bd_header){.kind = BD_JOIN});
  bd_call_station(job, station, w->caller, &w->request);
  for (double clock = bd_now(); !should_stop(job);) {
    bd_compose_message(&w->request, (bd_header){.kind = BD_ASK});
    bd_call_station(job, station, w->caller, &w->request);
    bd_job_spent(job, BD_READ, &clock);
    if (bd_header_of(&w->request)->kind == BD_NOTHING) return;
    if (bd_header_of(&w->request)->kind == BD_LATER) {
      usleep(RETRY_MICROSECONDS);
      clock = bd_now();
      continue;
    }
    process(w, &clock);
    bd_call_station(job, station, w->caller, &w->result);
    bd_job_spent(job, BD_WRITE, &clock);
  }
}

static void *run_worker(void *argument) {
  worker *w = argument;
  crew *c = w->crew;
  for (int i = 0; i < c->job->station_count; i++) drain_station(w, (c->job->requests.rank + i) % c->job->station_count);
  pthread_mutex_lock(&c->lock);
  c->working--;
  pthread_cond_broadcast(&c->changed);
  pthread_mutex_unlock(&c->lock);
  return NULL;
}

typedef struct {
  bd_chunk *oldest, *running, *unsubmitted; /* the first of each kind in the queue, or NULL */
  bool finished;
} outlook;

/* With an empty queue it waits only briefly, so that the caller can show progress. */
static outlook look_at_queue(crew *c) {
  struct timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  until.tv_sec++;
  pthread_mutex_lock(&c->lock);
  if (!c->queue && c->working) pthread_cond_clockwait(&c->changed, &c->lock, CLOCK_MONOTONIC, &until);
  worker *next = c->queue;
  while (next && !bd_chunk_has_batch(&next->chunk)) next = next->next_in_queue;
  worker *running = c->queue;
  while (running && !running->chunk.batches_in_hand) running = running->next_in_queue;
  const outlook seen = {c->queue ? &c->queue->chunk : NULL, running ? &running->chunk : NULL,
                        next ? &next->chunk : NULL, !c->working};
  pthread_mutex_unlock(&c->lock);
  return seen;
}

static void release_oldest(crew *c) {
  pthread_mutex_lock(&c->lock);
  c->queue->chunk.estimate = c->job->sample.estimate;
  c->queue->queued = false;
  c->queue = c->queue->next_in_queue;
  pthread_cond_broadcast(&c->changed);
  pthread_mutex_unlock(&c->lock);
}

/* Keeps the pipeline full, also from one chunk to the next. But it empties before a sample is checked, since a stage
 * that waits to send has a deadline, and one that waits for a batch has none. */
static bd_status advance(crew *c, const outlook *seen) {
  bd_model *model = &c->job->model;
  if (!bd_chunk_has_batch(seen->oldest) && !seen->oldest->batches_in_hand) {
    if (bd_sample_is_due(&c->job->sample, model))
      return seen->running ? bd_chunk_collect(seen->running, c->job)
                           : bd_sample_check(&c->job->sample, model, c->job->session);
    release_oldest(c);
    return BD_OK;
  }
  if (seen->unsubmitted && bd_replica_has_room(model)) return bd_chunk_submit(seen->unsubmitted, model);
  return bd_chunk_collect(seen->oldest, c->job);
}

static void compute_for(crew *c) {
  double clock = bd_now();
  for (outlook seen = {0}; !seen.finished; bd_report_progress(c->job)) {
    seen = look_at_queue(c);
    bd_job_spent(c->job, BD_WAIT, &clock);
    if (seen.oldest && advance(c, &seen) != BD_OK) bd_console_abort();
    bd_job_spent(c->job, BD_COMPUTE, &clock);
  }
  if (bd_sample_check(&c->job->sample, &c->job->model, c->job->session) != BD_OK) bd_console_abort();
}

static void lead(bd_job *job) {
  const int count = job->workers_per_replica;
  crew c = {job, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, count};
  worker *workers;
  if (BD_NEW(&job->arena, workers, count) != BD_OK) bd_console_abort();
  for (int i = 0; i < count; i++) {
    workers[i] = (worker){.crew = &c, .caller = BD_FIRST_WORKER_CALLER + i, .chunk.job = job};
    bd_start_thread(&workers[i].thread, run_worker, &workers[i]);
  }
  compute_for(&c);
  for (worker *w = workers; w < workers + count; w++) {
    pthread_join(w->thread, NULL);
    bd_chunk_free(&w->chunk);
    bd_buffer_free(&w->request);
    bd_buffer_free(&w->result);
  }
  bd_replica_dismiss(&job->model);
}

static void follow(bd_job *job) {
  double clock = bd_now(), idle_seconds = 0;
  if (bd_replica_follow(&job->model, &idle_seconds) != BD_OK) bd_console_abort();
  job->nanoseconds[BD_WAIT] += (int64_t)(1e9 * idle_seconds);
  clock += idle_seconds;
  bd_job_spent(job, BD_COMPUTE, &clock);
}

void bd_job_work(bd_job *job) { (job->model.replica.rank == 0 ? lead : follow)(job); }
