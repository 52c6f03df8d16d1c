/* A file of weights, in either format, as a list of where its tensors lie. */
#pragma once

#include "base/arena.h"
#include "base/tensor.h"

#define BD_CUT_OFF "it is probably cut off; copy or download it again"

typedef struct bd_tensor_file bd_tensor_file;

typedef struct {
  const bd_tensor_file *file;
  const char *name; /* as the file spells it */
  const char *type; /* as safetensors spells it */
  const int64_t *shape;
  const int64_t *strides; /* in elements; NULL if it is dense and row-major */
  size_t dims;
  bd_range bytes; /* within the file, from its first element to its last */
} bd_stored_tensor;

struct bd_tensor_file {
  const char *path;
  int descriptor;
  int64_t size;
  bd_stored_tensor *tensors;
  size_t count;
};

/* A format: lists the tensors of an open file of at least eight bytes, having checked that they lie within it. */
typedef bd_status bd_tensor_lister(bd_arena *arena, bd_tensor_file *file);

/* Leaves nothing open if it fails. `file` must not move afterwards. */
bd_status bd_tensor_file_open(bd_arena *arena, const char *path, bd_tensor_lister *list, bd_tensor_file *file);

void bd_tensor_file_close(bd_tensor_file *file);

/* False for a type that cannot be read. */
bool bd_stored_dtype(const bd_stored_tensor *tensor, bd_dtype *out);

/* As bd_checkpoint_read, for a slice that lies within its shape and gives a vector one column. */
bd_status bd_stored_read(const bd_stored_tensor *tensor, const bd_slice *slice, bd_dtype dtype, void *out);
