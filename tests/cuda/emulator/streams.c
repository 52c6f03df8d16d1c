/* Streams and events. The main stream does its work at once. The others, which are made with a priority, do theirs only
 * when something waits for it, so what does not wait sees stale data. The side stream is the one of high priority. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tests/cuda/emulator/emulator.h"

enum { SIDE_PRIORITY = -5 };

typedef struct task {
  struct task *next;
  gpu_work *work;
  void *arguments;
} task;

struct CUstream_st {
  int card;
  bool is_main, is_side, stalled;
  long queued, done;
  long seen; /* of those, how many the host knows to be done */
  bool asked;
  float clock;
  task *pending;
  cudaStream_t awaited; /* the stream whose first `awaited_work` tasks this one has last waited for */
  long awaited_work;
  long captured_work, joined_work; /* in the present capture: its own, and what it has waited for of the other's */
};

struct CUevent_st {
  cudaStream_t stream;
  long work;                   /* that the stream had been given */
  long capture, captured_work; /* The number is 0 unless it was last recorded in one. */
  bool is_timed;
  float time;
};

static long side_tasks;

static struct {
  long number;
  cudaStream_t origin, joined;
} capture;

bool side_stream_is_busy(void) { return side_tasks; }

long work_given(cudaStream_t stream) { return stream->queued; }

typedef struct {
  cudaStream_t stream;
  float milliseconds;
} delay;

static void spend_in_graph(const void *arguments) {
  const delay *d = arguments;
  d->stream->clock += 0.75F * d->milliseconds;
}

void spend_time(cudaStream_t stream, float milliseconds) {
  if (!captured(spend_in_graph, &(delay){stream, milliseconds}, sizeof(delay))) stream->clock += milliseconds;
}

static double busy_until;

void seem_busy(double seconds) {
  if (busy_until == 0) busy_until = bd_now() + seconds;
}

bool is_main_stream(cudaStream_t stream) { return stream->is_main; }

bool follows_main_stream(cudaStream_t stream) {
  return stream->is_main || (stream->awaited && stream->awaited_work == stream->awaited->queued);
}

static void check_stream(cudaStream_t stream) {
  RULE(stream && stream->card == current_card(), "a stream is used on its own GPU");
}

/* False if the stream never gets that far. */
static bool advance(cudaStream_t stream, long work) {
  while (stream->done < work && !stream->stalled) {
    task *first = stream->pending;
    protect_gpu_memory(true);
    stream->stalled = !first->work(first->arguments);
    protect_gpu_memory(false);
    stream->done += !stream->stalled;
    side_tasks -= stream->is_side;
    stream->pending = first->next;
    free(first->arguments);
    free(first);
  }
  return stream->done >= work;
}

static bool never_ends(const void *arguments) { return !arguments; }

void join_capture(cudaStream_t stream) {
  capture.number += !capture.origin;
  *(capture.origin ? &capture.joined : &capture.origin) = stream;
  stream->captured_work = stream->joined_work = 0;
}

bool leave_capture(cudaStream_t origin) {
  const bool whole = !capture.joined || origin->joined_work == capture.joined->captured_work;
  capture.origin = capture.joined = NULL;
  return whole;
}

static bool is_capturing(cudaStream_t stream) { return stream == capture.origin || stream == capture.joined; }

static void check_capture(cudaStream_t stream) {
  check_stream(stream);
  RULE(!capture.origin || is_capturing(stream), "during a capture, work goes to its streams");
}

typedef struct {
  cudaStream_t stream;
  gpu_work *work;
  size_t bytes;
  _Alignas(16) char arguments[8192];
} work_call;

static void queue_again(const void *arguments) {
  const work_call *call = arguments;
  queue_work(call->stream, call->work, call->arguments, call->bytes);
}

void queue_work(cudaStream_t stream, gpu_work *work, const void *arguments, size_t bytes) {
  check_capture(stream);
  if (capture.origin) {
    work_call call = {stream, work, .bytes = bytes};
    RULE(bytes <= sizeof call.arguments, "the emulator has room for a call");
    memcpy(call.arguments, arguments, bytes);
    stream->captured_work += captured(queue_again, &call, offsetof(work_call, arguments) + bytes);
    return;
  }
  RULE(!stream->is_side || follows_main_stream(stream),
       "work on the side stream waits for all that the main stream was given");
  task **end = &stream->pending;
  while (*end) end = &(*end)->next;
  *end = duplicate(&(task){NULL, work, duplicate(arguments, bytes)}, sizeof(task));
  stream->queued++;
  side_tasks += stream->is_side;
  if (stream->is_main) advance(stream, stream->queued);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = SIDE_PRIORITY;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
  RULE(flags == cudaStreamNonBlocking, "our streams do not wait for the default stream");
  *pStream = duplicate(&(struct CUstream_st){current_card(), .is_side = priority == SIDE_PRIORITY}, sizeof **pStream);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  const cudaError_t error = cudaStreamCreateWithPriority(pStream, flags, 0);
  (*pStream)->is_main = true;
  return error;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  RULE(!stream->pending || has_trapped(), "a stream is destroyed once it has finished");
  free(stream);
  return cudaSuccess;
}

static cudaError_t synchronize(cudaStream_t stream, long work) {
  forbid_capture();
  if (has_trapped()) return cudaErrorLaunchFailure;
  RULE(advance(stream, work), "a wait for other ranks has a deadline");
  stream->seen = bd_max(stream->seen, work);
  end_host_copies(stream, work);
  if (work < stream->queued) emulated_note("the host is ahead");
  return cudaSuccess;
}

/* Work is not ready at the first asking. */
static cudaError_t query(cudaStream_t stream, long work) {
  forbid_capture();
  if (stream->seen >= work) return cudaSuccess;
  if (bd_now() < busy_until) return cudaErrorNotReady;
  stream->asked = !stream->asked;
  return stream->asked || !advance(stream, work) ? cudaErrorNotReady : synchronize(stream, work);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return synchronize(stream, stream->queued); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return query(stream, stream->queued); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  RULE(flags == cudaEventDisableTiming, "an event is the cheap kind");
  *event = duplicate(&(struct CUevent_st){0}, sizeof **event);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
  *event = duplicate(&(struct CUevent_st){.is_timed = true}, sizeof **event);
  return cudaSuccess;
}

static cudaStream_t stream_to_ask(cudaEvent_t event) {
  RULE(event->stream && !event->capture, "the host asks about an event that was recorded outside a capture");
  return event->stream;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return synchronize(stream_to_ask(event), event->work); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return query(stream_to_ask(event), event->work); }

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  RULE(start->is_timed && end->is_timed && stream_to_ask(end)->seen >= end->work, "timed events have been waited for");
  emulated_note("timing");
  *ms = end->time - start->time;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}

typedef struct {
  cudaEvent_t event;
  cudaStream_t stream;
} event_call;

static void record(const void *arguments) {
  const event_call *call = arguments;
  call->event->stream = call->stream;
  call->event->work = call->stream->queued;
}

static void wait_for(const void *arguments) {
  const event_call *call = arguments;
  call->stream->awaited = call->event->stream;
  call->stream->awaited_work = call->event->work;
  if (call->stream->is_main) hand_over_host_copies(call->event->stream, call->event->work, call->stream);
  if (!advance(call->event->stream, call->event->work)) queue_work(call->stream, never_ends, "", 1);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  check_capture(stream);
  const event_call call = {event, stream};
  *event = (struct CUevent_st){
      stream, 0, capture.origin ? capture.number : 0, stream->captured_work, event->is_timed, stream->clock};
  if (!captured(record, &call, sizeof call)) record(&call);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  check_stream(stream);
  RULE(event->stream && !flags, "a stream waits for an event that was recorded");
  RULE(event->capture == (capture.origin ? capture.number : 0), "no wait crosses the bounds of a capture");
  const event_call call = {event, stream};
  if (capture.origin && !is_capturing(stream)) join_capture(stream);
  stream->joined_work = bd_max(stream->joined_work, capture.origin ? event->captured_work : 0);
  if (!captured(wait_for, &call, sizeof call)) wait_for(&call);
  return cudaSuccess;
}
