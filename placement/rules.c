#include "placement/rules.h"

#define B BD_B
#define P BD_P
#define S0 BD_S0
#define S1 BD_S1

/* Nothing that adds a term or is not linear takes P: each rank would apply it to its own summand. */
/* clang-format off */
const bd_rule bd_rules[] = {
  /* operation         inputs that are not B                     output */
  {BD_OP_GATHER,       {B},                                      B,  false},
  {BD_OP_GATHER,       {[BD_X_ROWS] = S0},                       S0, false}, /* own tokens */
  {BD_OP_GATHER,       {[BD_X] = S0},                            P,  false}, /* own table rows; others give zeros */
  {BD_OP_GATHER,       {[BD_X] = S1},                            S1, false},
  {BD_OP_GATHER,       {[BD_X] = S0, [BD_X_ROWS] = S0},          S0, true},  /* own rows of own activations */

  {BD_OP_LINEAR,       {B},                                      B,  false},
  {BD_OP_LINEAR,       {[BD_X] = S0},                            S0, false}, /* own tokens */
  {BD_OP_LINEAR,       {[BD_WEIGHT] = S0},                       S1, false}, /* own output columns */
  {BD_OP_LINEAR,       {[BD_X] = S1, [BD_WEIGHT] = S1},          P,  false}, /* own terms of the sum */

  {BD_OP_ADD,          {B},                                      B,  false},
  {BD_OP_ADD,          {[BD_X] = S0, [BD_Y] = S0},               S0, false},
  {BD_OP_ADD,          {[BD_X] = S1, [BD_Y] = S1},               S1, false},
  {BD_OP_BIAS,         {B},                                      B,  false},
  {BD_OP_BIAS,         {[BD_X] = S0},                            S0, false},
  {BD_OP_BIAS,         {[BD_X] = S1, [BD_BIAS] = S0},            S1, false},
  {BD_OP_ACTIVATION,   {B},                                      B,  false},
  {BD_OP_ACTIVATION,   {[BD_X] = S0},                            S0, false},
  {BD_OP_ACTIVATION,   {[BD_X] = S1},                            S1, false},
  {BD_OP_GATE,         {B},                                      B,  false},
  {BD_OP_GATE,         {[BD_X] = S0},                            S0, false},
  {BD_OP_GATE,         {[BD_X] = S1},                            S1, false}, /* the same columns of both halves */
  {BD_OP_CAST,         {B},                                      B,  false},
  {BD_OP_CAST,         {[BD_X] = S0},                            S0, false},
  {BD_OP_CAST,         {[BD_X] = S1},                            S1, false},
  {BD_OP_LAYER_NORM,   {B},                                      B,  false},
  {BD_OP_LAYER_NORM,   {[BD_X] = S0},                            S0, false},
  {BD_OP_NORMALIZE,    {B},                                      B,  false},
  {BD_OP_NORMALIZE,    {[BD_X] = S0},                            S0, false},

  {BD_OP_ROTARY,       {B},                                      B,  false},
  {BD_OP_ROTARY,       {[BD_X] = S0, [BD_X_ROWS] = S0},          S0, false},
  {BD_OP_ROTARY,       {[BD_X] = S1},                            S1, false},
  {BD_OP_ATTENTION,    {B},                                      B,  false},
  {BD_OP_ATTENTION,    {[BD_X] = S1, [BD_BIAS] = S0},            S1, false}, /* own heads */
  {BD_OP_ATTENTION,    {[BD_X] = S0, [BD_OFFSETS] = S0},         S0, true},
  {BD_OP_POOL,         {B},                                      B,  false},
  {BD_OP_POOL,         {[BD_X] = S0, [BD_OFFSETS] = S0},         S0, true},

  {BD_OP_TOP_K,        {[BD_X] = S1},                            S0, false}, /* own vocabulary, own candidates */
  {BD_OP_TOP_K,        {[BD_X] = S0},                            S1, true},
  {BD_OP_MERGE_TOP_K,  {B},                                      B,  false},
  {BD_OP_MERGE_TOP_K,  {[BD_X] = S1},                            S0, true},
  {BD_OP_TERM_WEIGHTS, {[BD_X] = S1},                            P,  false}, /* own columns; others are zeros */
  {BD_OP_TERM_WEIGHTS, {[BD_X] = S0, [BD_OFFSETS] = S0},         S0, true},
  {.op = BD_OP_COUNT},
};

/* Along the tensor axis. Nothing crosses the data axis while a batch runs. */
const bd_conversion bd_conversions[] = {
  {P,  B, BD_OP_ALL_REDUCE},
  {S0, B, BD_OP_ALL_GATHER},
  {.collective = BD_OP_COUNT},
};
/* clang-format on */
