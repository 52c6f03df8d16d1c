/* Seeded stand-ins in the shapes of real models. They need no files. */
#pragma once

#include "checkpoint/checkpoint.h"

bool bd_is_random_model(const char *source);

/* Fills in everything but `private`. */
bd_status bd_random_model_open(const char *source, bd_checkpoint *checkpoint);

/* A value depends only on the name, the whole shape and its place there. A vector's slice has one column. */
void bd_random_model_read(const char *name, const bd_slice *slice, bd_dtype dtype, void *out);
