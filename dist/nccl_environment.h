/* What NCCL is told before it starts, and what the user is told when it fails. Needs neither NCCL nor CUDA. */
#pragma once

#include "base/status.h"

BD_BEGIN_C

/* How the job's ranks lie on GPUs. */
typedef struct {
  int rank;          /* the caller's, in the whole job */
  bool shared;       /* somewhere in the job, two ranks are on one card, or on MIG slices of one */
  bool one_host;     /* the whole job is on the caller's host */
  bool peers_hidden; /* another rank of this host has a GPU that the caller cannot see */
} bd_gpu_layout;

/* NCCL reads its variables once, so this comes before its first call. */
bd_status bd_nccl_configure(const bd_gpu_layout *layout);

/* How long a rank waits for its peers: BERT_DIST_NCCL_TIMEOUT, or two minutes. */
bd_status bd_nccl_timeout(double *seconds);

/* How many multiprocessors a collective is taken to fill: NCCL_MAX_CTAS, or a guess for NVLink. */
int bd_nccl_multiprocessors(void);

/* The end of a message about a failed set-up, or "". `cause` is the message so far. */
const char *bd_nccl_advice(const bd_gpu_layout *layout, const char *cause);

BD_END_C
