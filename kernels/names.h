#pragma once

#include "kernels/operations.h"

const char *bd_op_name(bd_op op);
const char *bd_activation_name(bd_activation activation);
