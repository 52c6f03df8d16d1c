/* Which placements each operation takes and gives, and which collective turns one placement into another. */
#pragma once

#include "kernels/operations.h"
#include "placement/mesh.h"

/* For one mesh axis and a plain operation. Slots that a node leaves empty do not count. */
typedef struct {
  bd_op op;
  bd_sbp in[BD_SLOTS], out;
  bool data_axis_only; /* needs whole sequences, numbered from 0 on each rank */
} bd_rule;

typedef struct {
  bd_sbp from, to;
  bd_op collective;
} bd_conversion;

/* Each ends with a row whose operation is BD_OP_COUNT. */
extern const bd_rule bd_rules[];
extern const bd_conversion bd_conversions[];
