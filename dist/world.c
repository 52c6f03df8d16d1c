#include "dist/world.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dist/mpi_group.h"

enum { LAUNCHER_GRACE_MS = 5000 };

static int number_in(const char *variable) {
  const char *value = getenv(variable);
  return value ? (int)strtol(value, NULL, 10) : 0;
}

static bool under_mpirun(void) { return getenv("OMPI_COMM_WORLD_SIZE"); }

bool bd_launched(void) { return under_mpirun() || getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("PMI_FD"); }

/* None of these overrides the user's own setting. */
static void tune_open_mpi(void) {
  const bool alone = !bd_launched();
  const bool one_host = under_mpirun() && number_in("OMPI_COMM_WORLD_SIZE") == number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
  /* Looking for network fabrics takes 0.2 s, and a helper daemon for a lone rank 0.05 s more. */
  if (alone || one_host) setenv("OMPI_MCA_pml", "ob1", 0);
  if (alone) setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  /* Lone ranks would all share one session folder, and remove it from under each other. */
  if (alone) setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
  if (alone) setenv("OMPI_MCA_btl", "self", 0);
  /* Listing the PCI devices takes 0.02 s, and serves only to find the nearest network card. */
  if (alone) setenv("HWLOC_COMPONENTS", "-linuxio,-pci", 0);
  /* Within a Slurm step, Open MPI would look for srun's PMI, and abort if it is not there. */
  if (alone) unsetenv("SLURM_STEP_ID");
  /* UCX logs to standard output, where results may go. */
  setenv("UCX_LOG_FILE", "stderr", 0);
  /* Our own message says why a job aborts. */
  setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
}

/* A launcher that this MPI does not understand starts N jobs of one rank, which would all do the same work. */
static bd_status check_launcher(const bd_group *world) {
  const bool by_srun = !under_mpirun() && number_in("SLURM_STEP_NUM_TASKS") > 1;
  const int started =
      by_srun ? number_in("SLURM_STEP_NUM_TASKS") : bd_max(number_in("PMI_SIZE"), number_in("OMPI_COMM_WORLD_SIZE"));
  if (world->size > 1 || started <= 1) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "the launcher started %d copies, but each is alone in its MPI job: use %s of %s",
                 started, by_srun ? "srun --mpi=pmix, or the mpirun" : "the mpirun", bd_mpi_version());
}

bd_status bd_world_start(bd_group *world) {
  tune_open_mpi();
  int granted;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &granted);
  *world = bd_group_of(MPI_COMM_WORLD);
  if (granted < MPI_THREAD_MULTIPLE && world->size > 1)
    return bd_fail(BD_ERR_DEVICE, "%s was built without MPI_THREAD_MULTIPLE, which several ranks need",
                   bd_mpi_version());
  return check_launcher(world);
}

pid_t bd_find_mpirun(void) {
  for (pid_t pid = under_mpirun() ? getppid() : 0; pid > 1;) {
    char path[64], line[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL; /* pid (name) state parent */
    if (file) fclose(file);
    if (!name_end) break;
    if (strstr(line, "(mpirun") || strstr(line, "(mpiexec") || strstr(line, "(orte") || strstr(line, "(prte"))
      return pid;
    pid = (pid_t)strtol(name_end + strlen(") S "), NULL, 10);
  }
  return 0;
}

bool bd_is_later_rank_of_mpirun(void) { return number_in("OMPI_COMM_WORLD_RANK") && bd_find_mpirun() == getppid(); }

static volatile sig_atomic_t pending_exit_code;

static void exit_now(int signal_number) {
  (void)signal_number;
  poll(NULL, 0, 100); /* mpirun is still writing to its ranks, and warns if one has gone. */
  _Exit(pending_exit_code);
}

/* After a plain exit with a code, mpirun would bury our one line under a dozen of its own. So rank 0 aborts, and the
 * others exit on the SIGCONT with which mpirun answers. A rank that a script wraps exits plainly, for the script. */
void bd_world_end(int exit_code) {
  const bd_group world = bd_group_of(MPI_COMM_WORLD);
  pending_exit_code = exit_code;
  if (exit_code) signal(SIGCONT, exit_now);
  if (exit_code && bd_sum(&world, bd_find_mpirun() == getppid()) == (uint64_t)world.size) {
    if (world.rank == 0) MPI_Abort(MPI_COMM_WORLD, exit_code);
    poll(NULL, 0, LAUNCHER_GRACE_MS);
    exit_now(0);
  }
  MPI_Finalize();
}

/* After a link is cut, mpirun waits for minutes on the daemons that it cannot reach, even once all ranks are gone. */
static void end_launcher_if_it_stays(void) {
  const pid_t mpirun = bd_find_mpirun();
  const int launcher = mpirun ? (int)syscall(SYS_pidfd_open, mpirun, 0) : -1;
  const pid_t child = launcher < 0 ? -1 : fork();
  /* In both processes: mpirun signals a rank's whole group, perhaps before the child's first turn. */
  if (child >= 0) setpgid(child, child);
  if (child != 0) return;
  dup2(launcher, 0);
  closefrom(1); /* Among them are the output's lock, and pipes whose end mpirun waits for. */
  if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, LAUNCHER_GRACE_MS) == 0)
    syscall(SYS_pidfd_send_signal, 0, SIGKILL, NULL, 0);
  _exit(0);
}

void bd_world_abort(int exit_code) {
  end_launcher_if_it_stays();
  MPI_Abort(MPI_COMM_WORLD, exit_code);
  _Exit(exit_code);
}

const char *bd_mpi_version(void) {
  static char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int size;
  MPI_Get_library_version(version, &size);
  version[strcspn(version, ",\n")] = '\0';
  return version;
}
