#pragma once

#include "base/dtype.h"

/* One rank's share of a value: dense and row-major. With no dimensions, it is an operand that is absent. */
typedef struct {
  void *data;
  bd_dtype dtype;
  int dims;
  int64_t shape[BD_MAX_DIMS];
  int64_t origin[BD_MAX_DIMS]; /* where the share starts in the whole value */
  float fixed_scale;           /* of e4m3, unless each row has its own: see e4m3.h */
} bd_tensor;

static inline bool bd_present(const bd_tensor *tensor) { return tensor->dims > 0; }

static inline int64_t bd_elements(const bd_tensor *tensor) {
  int64_t elements = bd_present(tensor);
  for (int d = 0; d < tensor->dims; d++) elements *= tensor->shape[d];
  return elements;
}

static inline size_t bd_bytes(const bd_tensor *tensor) {
  const int64_t elements = bd_elements(tensor), width = elements ? tensor->shape[tensor->dims - 1] : 1;
  return elements / width * bd_row_bytes(tensor->dtype, width);
}
