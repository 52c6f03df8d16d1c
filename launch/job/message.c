#include "launch/job/message.h"

#include "dist/messages.h"
#include "launch/console.h"
#include "launch/job/station.h"

void bd_compose_message(bd_buffer *message, bd_header header) {
  message->size = 0;
  message->failed = false;
  bd_buffer_append(message, &header, sizeof header);
  if (bd_buffer_status(message) != BD_OK) bd_console_abort();
}

void bd_call_station(const bd_job *job, int station, int caller, bd_buffer *message) {
  if (station == job->requests.rank) {
    bd_station_answer(job->station, message);
    return;
  }
  const bd_address address = {station, caller};
  bd_send(&job->requests, address, message->data, message->size);
  if (bd_receive(&job->replies, address, message) != BD_OK) bd_console_abort();
}

void *bd_serve(void *argument) {
  bd_server *server = argument;
  const bd_job *job = server->job;
  bd_buffer message = {0};
  bd_outbox outbox = {0};
  for (bd_address caller; bd_await(&job->requests, &server->stop, &caller);) {
    if (bd_receive(&job->requests, caller, &message) != BD_OK) bd_console_abort();
    bd_station_answer(job->station, &message);
    bd_post(&job->replies, caller, &message, &outbox);
  }
  bd_outbox_close(&outbox);
  return NULL;
}
