/* Messages of any size between two ranks. Threads may send and receive at once if each pair uses its own tag. */
#pragma once

#include <stdatomic.h>

#include "dist/group.h"

typedef struct {
  int rank, tag;
} bd_address;

void bd_send(const bd_group *group, bd_address to, const void *data, size_t bytes);

/* Sends that are under way. A zeroed outbox is empty. */
typedef struct {
  bd_buffer sends;
} bd_outbox;

/* Sends without waiting for the receiver. Takes over the message's memory, and leaves it empty. */
void bd_post(const bd_group *group, bd_address to, bd_buffer *message, bd_outbox *outbox);

/* Waits for every send. */
void bd_outbox_close(bd_outbox *outbox);

/* Waits for a message from anyone, and gives its sender. False once `*stop` is set. */
bool bd_await(const bd_group *group, const atomic_bool *stop, bd_address *from);

/* Replaces what `into` holds. Fails only when memory runs out. */
bd_status bd_receive(const bd_group *group, bd_address from, bd_buffer *into);
