#include "model/session.h"

#include <math.h>
#include <unistd.h>

#include "dist/limits.h"
#include "kernels/cuda/module.h"

static bool same_as_rank_0(const bd_group *group, uint64_t value) {
  uint64_t first = value;
  bd_broadcast(group, 0, &first, sizeof first);
  return first == value;
}

bd_status bd_require_same(const bd_group *group, uint64_t value, const char *what) {
  return bd_agree(group,
                  same_as_rank_0(group, value) ? BD_OK : bd_fail(BD_ERR_MODEL, "%s differs from rank 0's", what));
}

static bd_status find_gpus(const bd_session *session, const bd_cuda_module **cuda) {
  const char *device = session->options.device;
  *cuda = NULL;
  if (bd_chose(device, "cpu") || bd_chose(device, "reference")) return BD_OK;
  bd_status status = bd_cuda_find(cuda);
  if (status == BD_OK && !*cuda && bd_chose(device, "cuda"))
    status = bd_fail(BD_ERR_DEVICE, "--device cuda: no GPU is visible");
  BD_CHECK(bd_agree(&session->world, status));
  if (!same_as_rank_0(&session->world, *cuda != NULL))
    status = bd_fail(BD_ERR_DEVICE, "%s; --device cpu runs all ranks on CPUs",
                     *cuda ? "this rank has a GPU, but rank 0 has none" : "this rank has no GPU, but rank 0 has one");
  return bd_agree(&session->world, status);
}

/* An equal share of the host's memory. */
static size_t host_memory_per_rank(const bd_group *world) {
  bd_group host = bd_group_on_host(world);
  const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  const size_t share = (size_t)fmin(installed, bd_read_limits("").memory_bytes) / host.size;
  bd_group_free(&host);
  return share;
}

/* Collective. */
static bd_status open_gpu(bd_session *session, const bd_cuda_module *cuda) {
  const bd_group *world = &session->world;
  bd_path_override *override = &session->path_override;
  BD_CHECK(bd_agree(world, bd_read_path_override(override)));
  if (bd_require_same(world, (uint64_t) override->forced << 32 | override->forbidden, "BERT_DIST_PATHS") != BD_OK)
    return bd_fail(BD_ERR_USAGE, "%s; mpirun -x passes it to all ranks", bd_error());
  BD_CHECK(cuda->open(world, BD_GPU_OF_RANK, &session->backend));
  if (!override->forced) return BD_OK;
  const bd_path_choice forced = {.paths = override->forced, .forced = override->forced};
  return bd_agree(world, session->backend->gpu->use_paths(session->backend, &forced));
}

/* With the path deferred-norms, it rounds fp8 where a Hopper does. */
static bd_status open_reference(bd_session *session) {
  bd_path_override override;
  BD_CHECK(bd_read_path_override(&override));
  const bool fuses = override.forced & BD_ONLY(BD_PATH_DEFERRED_NORMS);
  return (fuses ? bd_fusing_reference_open : bd_reference_open)(&session->backend);
}

bd_status bd_session_open_backend(bd_session *session) {
  const bd_cuda_module *cuda;
  BD_CHECK(find_gpus(session, &cuda));
  if (cuda) {
    BD_CHECK(open_gpu(session, cuda));
  } else if (bd_chose(session->options.device, "reference")) {
    BD_CHECK(bd_agree(&session->world, open_reference(session)));
  } else {
    BD_CHECK(bd_agree(&session->world, bd_cpu_open(session->threads, &session->backend)));
  }
  const size_t gpu_memory = session->backend->memory_bytes;
  session->rank_memory = gpu_memory ? gpu_memory : host_memory_per_rank(&session->world);
  if (session->options.rank_megabytes)
    session->rank_memory = bd_min(session->rank_memory, session->options.rank_megabytes * 1000000);
  return BD_OK;
}
