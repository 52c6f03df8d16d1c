/* What a container or a scheduler allows the processes of this control group, all together. */
#pragma once

typedef struct {
  double memory_bytes, cores; /* infinite where there is no limit */
} bd_limits;

/* `root` goes before /proc and /sys, and is "" outside tests. */
bd_limits bd_read_limits(const char *root);
