#include "model/paths/child.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/module.h"

/* A driver can take seconds to end a kernel that hangs, and a broken one never does. */
enum { EXIT_SECONDS = 30, EXIT_POLL_MICROSECONDS = 2000 };

/* Not fork, which neither CUDA nor MPI's registered memory survives. */
static bd_status start(bd_child *child) {
  bd_path program;
  if (!bd_module_find(BD_QUALIFIER, program))
    return bd_fail(BD_ERR_IO, BD_QUALIFIER " is missing from beside the CUDA module");
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) return bd_fail_on("open", "a socket");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], BD_QUALIFIER_SOCKET);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO); /* which may carry results */
  pid_t pid;
  const int error = posix_spawn(&pid, program, &actions, NULL, (char *[]){program, NULL}, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (!error) {
    *child = (bd_child){pid, ends[0]};
    return BD_OK;
  }
  close(ends[0]);
  return bd_fail(BD_ERR_IO, "cannot start %s: %s", program, strerror(error));
}

/* Gives the status of waitpid, or 0 if the library's caller reaps its children itself. */
static int reap(bd_child *child) {
  int status = 0;
  const double deadline = bd_now() + EXIT_SECONDS;
  while (waitpid(child->pid, &status, WNOHANG) == 0 && bd_now() < deadline) usleep(EXIT_POLL_MICROSECONDS);
  close(child->socket);
  *child = (bd_child){0};
  return status;
}

void bd_child_stop(bd_child *child) {
  if (!child->pid) return;
  kill(child->pid, SIGKILL);
  reap(child);
}

static bool answers_within(const bd_child *child, double seconds) {
  const double deadline = bd_now() + seconds;
  while (bd_now() < deadline)
    if (poll(&(struct pollfd){child->socket, POLLIN, 0}, 1, 1 + (int)(1000 * (deadline - bd_now()))) > 0) return true;
  return false;
}

bd_path_reply bd_child_ask(bd_child *child, const void *message, size_t bytes, double deadline_seconds) {
  bd_path_reply reply = {.report.outcome = BD_FAILED};
  bd_path_report *report = &reply.report;
  if (!child->pid && start(child) != BD_OK) {
    snprintf(report->cause, sizeof report->cause, "%s", bd_error());
    return reply;
  }
  send(child->socket, message, bytes, MSG_NOSIGNAL); /* A dead child shows below. */
  if (!answers_within(child, deadline_seconds)) {
    report->outcome = BD_HUNG;
    snprintf(report->cause, sizeof report->cause, "no answer in %.0f s", deadline_seconds);
    return reply;
  }
  bd_path_reply answer;
  if (recv(child->socket, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer) return answer;
  const int status = reap(child);
  snprintf(report->cause, sizeof report->cause, "its process ended%s%s", WIFSIGNALED(status) ? ": " : "",
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
  return reply;
}
