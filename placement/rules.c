#include "placement/rules.h"

/* Nothing that adds a term or is not linear takes P: each rank would apply it to its own summand. */
/* clang-format off */
const bd_rule bd_rules[] = {
  /* operation        inputs                 output */
  {BD_OP_GATHER,      {BD_B,  BD_B},         BD_B,  false},
  {BD_OP_GATHER,      {BD_B,  BD_S0},        BD_S0, false}, /* own tokens */
  {BD_OP_GATHER,      {BD_S0, BD_B},         BD_P,  false}, /* own table rows; the others give zeros */
  {BD_OP_GATHER,      {BD_S0, BD_S0},        BD_S0, true},  /* own rows of own activations */

  {BD_OP_LINEAR,      {BD_B,  BD_B},         BD_B,  false},
  {BD_OP_LINEAR,      {BD_S0, BD_B},         BD_S0, false}, /* own tokens */
  {BD_OP_LINEAR,      {BD_B,  BD_S0},        BD_S1, false}, /* own output columns */
  {BD_OP_LINEAR,      {BD_S1, BD_S1},        BD_P,  false}, /* own terms of the sum */

  {BD_OP_ADD,         {BD_B,  BD_B},         BD_B,  false},
  {BD_OP_ADD,         {BD_S0, BD_S0},        BD_S0, false},
  {BD_OP_ADD,         {BD_S1, BD_S1},        BD_S1, false},
  {BD_OP_BIAS,        {BD_B,  BD_B},         BD_B,  false},
  {BD_OP_BIAS,        {BD_S0, BD_B},         BD_S0, false},
  {BD_OP_BIAS,        {BD_S1, BD_S0},        BD_S1, false},
  {BD_OP_ACTIVATION,  {BD_B},                BD_B,  false},
  {BD_OP_ACTIVATION,  {BD_S0},               BD_S0, false},
  {BD_OP_ACTIVATION,  {BD_S1},               BD_S1, false},
  {BD_OP_CAST,        {BD_B},                BD_B,  false},
  {BD_OP_CAST,        {BD_S0},               BD_S0, false},
  {BD_OP_CAST,        {BD_S1},               BD_S1, false},
  {BD_OP_LAYER_NORM,  {BD_B,  BD_B, BD_B},   BD_B,  false},
  {BD_OP_LAYER_NORM,  {BD_S0, BD_B, BD_B},   BD_S0, false},
  {BD_OP_NORMALIZE,   {BD_B},                BD_B,  false},
  {BD_OP_NORMALIZE,   {BD_S0},               BD_S0, false},

  {BD_OP_ATTENTION,   {BD_B,  BD_B},         BD_B,  false},
  {BD_OP_ATTENTION,   {BD_S1, BD_B},         BD_S1, false}, /* own heads */
  {BD_OP_ATTENTION,   {BD_S0, BD_S0},        BD_S0, true},
  {BD_OP_POOL,        {BD_B,  BD_B},         BD_B,  false},
  {BD_OP_POOL,        {BD_S0, BD_S0},        BD_S0, true},

  {BD_OP_TOP_K,       {BD_S1},               BD_S0, false}, /* own vocabulary gives own candidates */
  {BD_OP_TOP_K,       {BD_S0},               BD_S1, true},
  {BD_OP_MERGE_TOP_K, {BD_B},                BD_B,  false},
  {BD_OP_MERGE_TOP_K, {BD_S1},               BD_S0, true},
  {.op = BD_OP_COUNT},
};

/* Along the tensor axis. Nothing crosses the data axis while a batch runs. */
const bd_conversion bd_conversions[] = {
  {BD_P,  BD_B, BD_OP_ALL_REDUCE},
  {BD_S0, BD_B, BD_OP_ALL_GATHER},
  {.collective = BD_OP_COUNT},
};
/* clang-format on */
