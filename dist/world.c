#include "dist/world.h"

#include <stdlib.h>
#include <string.h>

#include "dist/mpi_group.h"

bool bd_launched(void) { return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK"); }

/* None of these overrides the user's own setting. */
static void tune_open_mpi(void) {
  const char *ranks = getenv("OMPI_COMM_WORLD_SIZE"), *local_ranks = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  const bool alone = !bd_launched(), one_host = ranks && local_ranks && strcmp(ranks, local_ranks) == 0;
  /* Looking for network fabrics takes 0.2 s, and a helper daemon for a lone rank 0.05 s more. */
  if (alone || one_host) setenv("OMPI_MCA_pml", "ob1", 0);
  if (alone) setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  if (alone) setenv("OMPI_MCA_btl", "self", 0);
  /* Our own message says why a job aborts. */
  setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
}

bd_status bd_world_start(bd_group *world) {
  tune_open_mpi();
  int granted;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &granted);
  *world = bd_group_of(MPI_COMM_WORLD);
  if (granted < MPI_THREAD_MULTIPLE && world->size > 1)
    return bd_fail(BD_ERR_DEVICE, "%s was built without MPI_THREAD_MULTIPLE, which several ranks need",
                   bd_mpi_version());
  return BD_OK;
}

void bd_world_end(void) { MPI_Finalize(); }

void bd_world_abort(int exit_code) {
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
