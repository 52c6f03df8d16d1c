/* Which placements each operation takes and gives, and which collective turns one placement into another. */
#pragma once

#include "kernels/operations.h"
#include "placement/mesh.h"

enum { BD_MAX_PLAIN_INPUTS = 3 };

/* For one mesh axis. Inputs are the plain operation's, in slot order. */
typedef struct {
  bd_op op;
  bd_sbp in[BD_MAX_PLAIN_INPUTS], out;
  bool data_axis_only; /* needs whole sequences, numbered from 0 on each rank */
} bd_rule;

typedef struct {
  bd_sbp from, to;
  bd_op collective;
} bd_conversion;

/* Each ends with a row whose operation is BD_OP_COUNT. */
extern const bd_rule bd_rules[];
extern const bd_conversion bd_conversions[];
