/* Seeded stand-ins in the shapes of real BERTs. They need no files. */
#pragma once

#include "checkpoint/checkpoint.h"

bool bd_is_random_model(const char *source);

/* Fills in everything but `private`. */
bd_status bd_random_model_open(bd_arena *arena, const char *source, bd_family_list families, bd_checkpoint *checkpoint);

/* A value depends only on the name, the whole shape and its place there. A vector's slice has one column. */
void bd_random_model_read(const char *name, const bd_slice *slice, bd_dtype dtype, void *out);
