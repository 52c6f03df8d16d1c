#pragma once

#include "kernels/backend.h"

BD_BEGIN_C

/* BD_OP_LINEAR on oneDNN, which has code for AMX and for processors other than x86. */
extern const bd_kernel bd_onednn_linear;

bool bd_onednn_has_amx(void);

BD_END_C
