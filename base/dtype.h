#pragma once

#include "base/common.h"

BD_BEGIN_C

typedef enum { BD_F32, BD_F16, BD_BF16, BD_I32 } bd_dtype;

static inline size_t bd_dtype_size(bd_dtype dtype) { return dtype == BD_F16 || dtype == BD_BF16 ? 2 : 4; }

/* "fp32", "fp16", "bf16" or "int32". */
const char *bd_dtype_name(bd_dtype dtype);

/* Between the floating-point types, rounding to nearest even; or a copy within one type. No overlap. */
void bd_convert(void *to, bd_dtype to_dtype, const void *from, bd_dtype from_dtype, size_t count);

BD_END_C
