#include "dist/nccl_environment.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { UNLESS_SET, ALWAYS };

static int log_pipe[2];

static void *relay_log(void *unused) {
  char text[4096];
  for (;;) {
    const ssize_t size = read(log_pipe[0], text, sizeof text);
    if (size == 0 || (size < 0 && errno != EINTR)) return unused;
    if (size > 0) dprintf(STDERR_FILENO, "%.*s", (int)size, text);
  }
}

/* NCCL logs to stdout, where results go, unless it can open another file for writing. Opening /dev/stderr would empty
 * a regular file and fail for a socket, so those are reached through a pipe. */
static bd_status direct_log(void) {
  if (getenv("NCCL_DEBUG_FILE")) return BD_OK;
  char path[64] = "/dev/stderr";
  struct stat about;
  if (fstat(STDERR_FILENO, &about) == 0 && (S_ISREG(about.st_mode) || S_ISSOCK(about.st_mode))) {
    if (pipe2(log_pipe, O_CLOEXEC) != 0) return bd_fail(BD_ERR_DEVICE, "no pipe for NCCL's log: %s", strerror(errno));
    pthread_t relay;
    const int error = pthread_create(&relay, NULL, relay_log, NULL);
    if (error) return bd_fail(BD_ERR_DEVICE, "cannot relay NCCL's log: %s", strerror(error));
    pthread_detach(relay);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), log_pipe[1]);
  }
  setenv("NCCL_DEBUG_FILE", path, ALWAYS);
  return BD_OK;
}

bd_status bd_nccl_configure(const bd_gpu_layout *layout) {
  BD_CHECK(direct_log());
  /* At the level VERSION, NCCL ignores the choice of file. */
  const char *level = getenv("NCCL_DEBUG");
  if (level && strcasecmp(level, "VERSION") == 0) setenv("NCCL_DEBUG", "WARN", ALWAYS);

  /* Otherwise peers connect inside the first collective of each kind, which has no deadline. */
  setenv("NCCL_RUNTIME_CONNECT", "0", UNLESS_SET);

  /* Buffers that a graph registers must lie at the same offset on every rank, and those of uneven shares do not. */
  setenv("NCCL_GRAPH_REGISTER", "0", UNLESS_SET);

  if (!layout->shared) return BD_OK;
  /* NCCL refuses two ranks on one GPU of one host, so each rank claims a host of its own. */
  char host[32];
  snprintf(host, sizeof host, "bert_dist-rank-%d", layout->rank);
  setenv("NCCL_HOSTID", host, ALWAYS);
  setenv("NCCL_IB_DISABLE", "1", UNLESS_SET);
  if (layout->one_host) setenv("NCCL_SOCKET_IFNAME", "lo", UNLESS_SET);
  return BD_OK;
}

bd_status bd_nccl_timeout(double *seconds) {
  *seconds = 120;
  const char *text = getenv("BERT_DIST_NCCL_TIMEOUT");
  if (!text) return BD_OK;
  char *end;
  *seconds = strtod(text, &end);
  if (!*end && *seconds > 0) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "BERT_DIST_NCCL_TIMEOUT is \"%s\", not a positive number of seconds", text);
}

int bd_nccl_multiprocessors(void) {
  const char *text = getenv("NCCL_MAX_CTAS");
  const long most = text ? strtol(text, NULL, 0) : 0;
  return most > 0 ? (int)bd_min(most, INT16_MAX) : 24;
}

const char *bd_nccl_advice(const bd_gpu_layout *layout, const char *cause) {
  if (strstr(cause, "/dev/shm")) return "; in a container, enlarge /dev/shm with --shm-size=1g";
  if (layout->peers_hidden && !layout->shared)
    return "; the ranks of this host cannot see each other's GPUs: "
           "under Slurm, use --gpus-per-node and --gpu-bind=none instead of --gpus-per-task";
  return "; NCCL_DEBUG=INFO shows more";
}
