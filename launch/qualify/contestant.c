#include "launch/qualify/contestant.h"

#include <stdlib.h>

#include "kernels/cuda/module.h"
#include "layers/families/families.h"
#include "model/replica.h"

/* Layers are alike, except that some families have two kinds. A larger table would only take longer to make. */
enum { LAYERS = 2, VOCABULARY = 2048 };

/* Stands for an all-reduce to which the other ranks add nothing, so that results still depend on every kernel. */
typedef struct {
  bd_collectives collectives;
  bd_device *device;
} loopback;

static int tensor_ranks;

static bd_status copy_own_sum(bd_collectives *self, int lane, const bd_transfer *transfer) {
  (void)lane;
  bd_device *device = ((loopback *)self)->device;
  const bd_range last = transfer->sent[tensor_ranks - 1];
  const size_t bytes = (last.begin + last.count) * bd_dtype_size(transfer->dtype);
  if (transfer->kind != BD_SUM_ALL) return bd_fail(BD_ERR_MODEL, "the share has a collective that needs its peers");
  return device->copy(device, (bd_strided){transfer->to, bytes}, (bd_strided){(void *)transfer->from, bytes}, bytes, 1);
}

static bd_status finish_nothing(bd_collectives *self, int lane, const bd_transfer *transfer) {
  (void)self, (void)lane, (void)transfer;
  return BD_OK;
}

static void close_loopback(bd_collectives *self) { free(self); }

static bd_status connect_to_itself(bd_backend *backend, const bd_group *group, bd_collectives **out) {
  (void)group;
  loopback *link = malloc(sizeof *link);
  if (!link) return bd_fail(BD_ERR_MEMORY, "out of memory");
  *link = (loopback){{"loopback", .start = copy_own_sum, .finish = finish_nothing, .close = close_loopback},
                     backend->device};
  *out = &link->collectives;
  return BD_OK;
}

static bd_status open_gpu(bd_session *session, const bd_path_workload *workload, const bd_path_choice *choice) {
  const bd_cuda_module *cuda;
  BD_CHECK(bd_cuda_find(&cuda));
  if (!cuda) return bd_fail(BD_ERR_DEVICE, "a second process sees no GPU");
  BD_CHECK(cuda->open(&session->world, workload->gpu, &session->backend));
  return session->backend->gpu->use_paths(session->backend, choice);
}

static void reshape(bd_model *model, const bd_path_workload *workload) {
  static const bool global_then_local[LAYERS] = {false, true};
  bd_config *config = &model->checkpoint->config;
  *config = workload->config;
  config->layers = LAYERS;
  config->vocabulary = VOCABULARY;
  config->local_layers = config->local_layers ? global_then_local : NULL;
  config->label_names = NULL;
  config->label_fault = NULL;
  model->architecture = bd_architecture_of(config);
  model->architecture.unscaled = false; /* Seeded weights would give such scores a softmax that magnifies rounding. */
  model->embedding = (bd_embedding_config){
      .pooling = {BD_POOL_MEAN, BD_POOL_LAST_TOKEN}, .pooling_count = BD_VECTORS_IN_A_ROW, .pool_prompt = true};
  model->max_length = (int)bd_min(workload->max_length, workload->batch_tokens);
  model->batch_tokens = workload->batch_tokens;
}

bd_status bd_contestant_load(bd_contestant *c, const bd_path_workload *workload, const bd_path_choice *choice) {
  bd_contestant_free(c);
  bd_session *session = &c->session;
  *session = (bd_session){.options.name = "random:tiny",
                          .world = bd_group_alone(),
                          .threads = workload->threads,
                          .numerics = *bd_numerics_named(choice ? workload->numerics : "fp32")};
  BD_CHECK(choice ? open_gpu(session, workload, choice) : bd_cpu_open(session->threads, &session->backend));
  session->backend->connect = connect_to_itself;
  tensor_ranks = workload->tp;
  BD_CHECK(bd_model_open(&c->model, session, BD_EMBED, true));
  reshape(&c->model, workload);
  if (!choice) c->model.batch_tokens = 0; /* It runs single rows. */
  BD_CHECK(bd_model_compile_share(&c->model, session, workload->tp, 0, (bd_layout){.tp = workload->tp, .pp = 1}));
  return bd_model_load(&c->model, session);
}

void bd_contestant_free(bd_contestant *c) {
  bd_model_close(&c->model);
  if (c->session.backend) c->session.backend->close(c->session.backend);
  c->session = (bd_session){0};
}

bd_status bd_contestant_run(bd_contestant *c, const bd_sequences variants[BD_VARIANTS], int count, bd_buffer *out) {
  const bool queues_ahead = variants->count > 1;
  for (int submitted = 0, finished = 0; finished < count;) {
    if (submitted < count && (queues_ahead ? bd_replica_has_room(&c->model) : submitted == finished)) {
      BD_CHECK(bd_replica_submit(&c->model, &variants[submitted++ % BD_VARIANTS]));
      continue;
    }
    const bd_results *results;
    BD_CHECK(bd_replica_finish(&c->model, &results));
    if (out) bd_buffer_append(out, results->of[0].data, bd_bytes(&results->of[0]));
    finished++;
  }
  return out ? bd_buffer_status(out) : BD_OK;
}

bd_status bd_contestant_time(bd_contestant *c, const bd_sequences variants[BD_VARIANTS], int count, double *seconds) {
  bd_backend *backend = c->session.backend;
  BD_CHECK(backend->gpu->lap(backend, seconds));
  BD_CHECK(bd_contestant_run(c, variants, count, NULL));
  BD_CHECK(backend->gpu->lap(backend, seconds));
  *seconds /= count;
  return BD_OK;
}
