/* Seeded numbers addressed by index, so that any slice of a random tensor can be made alone. */
#pragma once

#include "base/common.h"

/* SplitMix64's output number `index` for `seed`. */
static inline uint64_t bd_random_bits(uint64_t seed, uint64_t index) {
  uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15U;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
  z = (z ^ z >> 27) * 0x94d049bb133111ebU;
  return z ^ z >> 31;
}

/* Uniform in [-1, 1). */
static inline float bd_random_uniform(uint64_t seed, uint64_t index) {
  return (float)(bd_random_bits(seed, index) >> 40) * 0x1p-23f - 1;
}

static inline uint64_t bd_random_seed(const char *name) {
  uint64_t seed = 0;
  while (*name) seed = bd_random_bits(seed, (unsigned char)*name++);
  return seed;
}
