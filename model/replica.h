/* A replica's first rank forms its batches and ends up with their results. It hands each to the other ranks ahead of
 * its own turn, so that every stage of the pipeline has one to work on. A failure is local, and leaves the others
 * waiting. */
#pragma once

#include "model/model.h"

/* On the leader: whether another batch can be submitted before the oldest is finished. */
static inline bool bd_replica_has_room(const bd_model *model) {
  return model->queue.count < (model->self_check.session ? 1 : model->queue.capacity);
}

/* The sequences last until their batch is finished. */
bd_status bd_replica_submit(bd_model *model, const bd_sequences *sequences);

/* Runs the leader's share of the oldest batch, and gives its results, which last until the next call. A GPU has by then
 * been given the next batch, if there is one. While a self-check is due, it may fail with no batch in hand. */
bd_status bd_replica_finish(bd_model *model, const bd_results **out);

/* With no batch in hand: tells the others that no more will come for now. */
void bd_replica_dismiss(bd_model *model);

/* On each other rank: runs its share of the leader's batches until it is dismissed. Adds the time spent waiting for
 * them to `idle_seconds`, which may be NULL. */
bd_status bd_replica_follow(bd_model *model, double *idle_seconds);
