/* Small things that every folder uses. */
#pragma once

#include "bert_dist/types.h"

#define BD_COUNT(array) (sizeof(array) / sizeof *(array))

/* Compiles a plain loop for each width of vector, and picks one as the program loads: too early for TSan. */
#if defined __x86_64__ && __GNUC__ >= 12 && !defined __SANITIZE_THREAD__
#define BD_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#elif defined __x86_64__ && !defined __SANITIZE_THREAD__
#define BD_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define BD_VECTORISED
#endif

/* Bytes owned elsewhere. They may contain NUL and need not end with it. */
typedef struct {
  const char *data;
  size_t size;
} bd_text;

static inline int64_t bd_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t bd_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t bd_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t bd_round_up(int64_t a, int64_t multiple) { return bd_ceil_div(a, multiple) * multiple; }

/* Deals `size` out in whole units. The first parts take one unit more when the deal is uneven. */
static inline bd_range bd_shard(int64_t size, int64_t unit, int64_t parts, int64_t part) {
  const int64_t each = size / unit / parts, extra = size / unit % parts;
  const bd_range range = {(part * each + bd_min(part, extra)) * unit, (each + (part < extra)) * unit};
  return range;
}
