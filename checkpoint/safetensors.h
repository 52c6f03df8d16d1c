/* One safetensors file: eight bytes that give the size of a JSON header, the header, and the tensors' bytes. */
#pragma once

#include "base/arena.h"
#include "base/tensor.h"

typedef struct bd_safetensors bd_safetensors;

typedef struct {
  const bd_safetensors *file;
  const char *name, *type; /* as the file spells them */
  const int64_t *shape;
  size_t dims;
  bd_range bytes; /* within the file */
} bd_stored_tensor;

struct bd_safetensors {
  const char *path;
  int descriptor;
  bd_stored_tensor *tensors;
  size_t count;
};

/* Checks that the tensors fill the file exactly. Leaves nothing open if it fails. `file` must not move afterwards. */
bd_status bd_safetensors_open(bd_arena *arena, const char *path, bd_safetensors *file);

void bd_safetensors_close(bd_safetensors *file);

/* As bd_checkpoint_read, for a slice that lies within its shape and gives a vector one column. */
bd_status bd_safetensors_read(const bd_stored_tensor *tensor, const bd_slice *slice, bd_dtype dtype, void *out);
