#pragma once

#include "dist/group.h"

/* Collective, and to be called before any thread starts. Ranks of a host that may run on the same cores share them
 * out, and each binds to its own. Gives the caller's number of cores, which is 1 when ranks outnumber them,
 * and no more than its share of a container's quota. */
bd_status bd_claim_cores(const bd_group *world, int *cores);
