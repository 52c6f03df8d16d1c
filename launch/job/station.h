/* Hands out chunks, and writes their results in order. Safe on several threads. */
#pragma once

#include "launch/job/message.h"

typedef struct bd_station bd_station;

bd_status bd_station_open(const bd_job *job, bd_station **out);

/* Replaces a request with its answer. */
void bd_station_answer(bd_station *station, bd_buffer *message);

/* Whether it has failed or been told to stop. */
bool bd_station_stopped(const bd_station *station);

/* Its own progress; on station 0, with what the others have reported. */
bd_progress bd_station_progress(bd_station *station);

/* Once no thread uses it: how much of the input it has read itself. */
int64_t bd_station_read_bytes(const bd_station *station);

/* Once no thread uses it. An 8-bit job's files get their names only now. If the `verdict` on its sample is a failure,
 * their work is dropped instead, since a run that continued it would not sample those rows. */
void bd_station_release(bd_station *station, bd_status verdict);

/* Once no thread uses it: its failure, if any. Tells whether work is left that it had taken on or not yet given out. */
bd_status bd_station_outcome(const bd_station *station, bool *work_left);

/* After that: leaves what is unfinished to the next run. */
void bd_station_close_units(bd_station *station);

/* Accepts NULL. */
void bd_station_close(bd_station *station);
