/* Loads a compiled share, and connects it to the others. */
#include "model/load.h"

#include <omp.h>
#include <stdio.h>

#include "base/random.h"
#include "dist/watchdog.h"
#include "model/paths/qualify.h"
#include "model/paths/rehearsal.h"

enum { FEWEST_VALUES_FOR_A_THREAD = 1 << 15 };

/* A sum over elements, each weighed by its name and place, so that shares add up to the same hash on any mesh.
 * Journals store it, so it never changes between releases. */
BD_VECTORISED static uint64_t hash_slice(const char *name, const bd_slice *slice, bd_dtype dtype, bd_dtype hashed_as,
                                         const void *data) {
  const uint64_t seed = bd_random_seed(name);
  const bd_range rows = slice->part[0], columns = slice->part[1];
  uint64_t hash = 0;
  for (int64_t first = 0; first < columns.count; first += 1024) {
    uint32_t factors[1024];
    uint16_t rounded[BD_COUNT(factors)];
    const int64_t count = bd_min(BD_COUNT(factors), columns.count - first);
    for (int64_t i = 0; i < count; i++) factors[i] = bd_random_bits(0, columns.begin + first + i) | 1;
    for (int64_t row = 0; row < rows.count; row++) {
      const uint32_t *wide = (const uint32_t *)data + row * columns.count + first;
      const uint16_t *narrow = (const uint16_t *)data + row * columns.count + first;
      if (hashed_as != dtype) bd_convert(rounded, hashed_as, wide, dtype, count), narrow = rounded;
      uint64_t sum = 0;
      for (int64_t i = 0; i < count; i++) sum += (uint64_t)factors[i] * (hashed_as == BD_F32 ? wide[i] : narrow[i]);
      hash += sum * (bd_random_bits(seed, rows.begin + row) | 1);
    }
  }
  return hash;
}

/* Threads share the rows out, since copying them and touching their new pages is most of a job's start-up.
 * Adds to `hash` unless that is NULL. */
static bd_status read_on_threads(const bd_checkpoint *checkpoint, const char *name, const bd_slice *slice,
                                 bd_dtype dtype, char *out, uint64_t *hash, bd_dtype hashed_as) {
  BD_CHECK(bd_checkpoint_read(checkpoint, name, slice, dtype, NULL));
  if (!out) return BD_OK;
  const bd_range rows = slice->part[0];
  const int64_t columns = slice->dims == 1 ? 1 : slice->part[1].count;
  const int64_t parts = bd_min(omp_get_max_threads(), rows.count * columns / FEWEST_VALUES_FOR_A_THREAD + 1);
  bd_status status = BD_OK;
  char reason[BD_MESSAGE_BYTES];
  uint64_t sum = 0;
  bd_watchdog_at_files(true);
#pragma omp parallel for reduction(+ : sum) if (parts > 1)
  for (int64_t i = 0; i < parts; i++) {
    const bd_range own = bd_shard(rows.count, 1, parts, i);
    bd_slice part = *slice;
    part.part[0] = (bd_range){rows.begin + own.begin, own.count};
    char *to = out + own.begin * columns * bd_dtype_size(dtype);
    const bd_status outcome = bd_checkpoint_read(checkpoint, name, &part, dtype, to);
    if (outcome == BD_OK && hash) sum += hash_slice(name, &part, dtype, hashed_as, to);
    if (outcome == BD_OK) continue;
#pragma omp critical
    {
      status = outcome;
      snprintf(reason, sizeof reason, "%s", bd_error());
    }
  }
  bd_watchdog_at_files(false);
  if (hash) *hash += sum;
  return status == BD_OK ? BD_OK : bd_fail(status, "%s", reason);
}

bd_status bd_read_weight(void *checkpoint, const char *name, const bd_slice *slice, bd_dtype dtype, void *out) {
  return read_on_threads(checkpoint, name, slice, dtype, out, NULL, dtype);
}

/* One slice's part in the hash. */
typedef struct {
  uint64_t hash;
  bool is_whole, for_rewrite;
} term;

typedef struct {
  const bd_checkpoint *checkpoint;
  bd_dtype operands;
  const bd_value_info *weight; /* being read */
  bool repeats;                /* An earlier stage hashes it. */
  bd_buffer terms;
} hashing_reader;

/* Whatever they are read in, weights hash alike on all of a GPU's paths, and in all numerics of --dtype bf16. */
static bd_dtype hashed_dtype(const hashing_reader *reader, const bd_slice *slice, bd_dtype read_as) {
  if (reader->weight->precision == BD_INT16) return BD_BF16;
  return reader->weight->recipe.is_rewrite && slice->dims == 2 ? reader->operands : read_as;
}

static bd_status read_and_hash(void *source, const char *name, const bd_slice *slice, bd_dtype dtype, void *out) {
  hashing_reader *reader = source;
  term t = {.is_whole = slice->part[0].count == slice->shape[0] && slice->part[1].count == slice->shape[1],
            .for_rewrite = reader->weight->recipe.is_rewrite};
  BD_CHECK(read_on_threads(reader->checkpoint, name, slice, dtype, out, reader->repeats ? NULL : &t.hash,
                           hashed_dtype(reader, slice, dtype)));
  if (t.hash) bd_buffer_append(&reader->terms, &t, sizeof t);
  return bd_buffer_status(&reader->terms);
}

static void note_weight(void *source, const bd_value_info *weight, bool repeats) {
  hashing_reader *reader = source;
  reader->weight = weight;
  reader->repeats = repeats;
}

/* Several rewrites may read a weight that the plain path reads once. */
static bool is_counted_elsewhere(const term *terms, size_t count, size_t index) {
  for (size_t i = 0; i < count && terms[index].for_rewrite; i++)
    if (terms[i].hash == terms[index].hash && (i < index || !terms[i].for_rewrite)) return true;
  return false;
}

typedef struct {
  uint64_t split, whole;
} share_hash;

static bd_status load_and_hash(bd_model *model, const bd_session *session, share_hash *out) {
  hashing_reader reader = {model->checkpoint, .operands = session->numerics.operands};
  const bd_status status = bd_program_load(&model->program, (bd_weight_reader){read_and_hash, &reader, note_weight});
  const term *terms = (const term *)reader.terms.data;
  const size_t count = reader.terms.size / sizeof *terms;
  for (size_t i = 0; i < count; i++)
    if (!is_counted_elsewhere(terms, count, i)) *(terms[i].is_whole ? &out->whole : &out->split) += terms[i].hash;
  bd_buffer_free(&reader.terms);
  return status;
}

bd_status bd_model_load(bd_model *model, const bd_session *session) {
  const bd_group *world = &session->world;
  share_hash hash = {0};
  model->queue.capacity = model->mesh.stages + (model->mesh.stages > 1) + !session->backend->device->is_host;
  bd_status status = BD_NEW(&model->arena, model->queue.batches, model->queue.capacity);
  if (status == BD_OK) status = load_and_hash(model, session, &hash);
  BD_CHECK(bd_agree(world, status));
  model->replica = bd_group_split(world, model->mesh.index[BD_DATA_AXIS]);
  BD_CHECK(bd_links_open(&model->links, session->backend, world, &model->mesh, false));
  const uint64_t whole = model->mesh.index[BD_TENSOR_AXIS] == 0 ? hash.whole : 0;
  model->weights_hash = bd_sum(&model->replica, whole + hash.split);
  if (model->layout.tp > 1)
    BD_CHECK(bd_agree(world, bd_require_same(&model->links.groups[BD_TENSOR_AXIS], hash.whole, "the model")));
  return bd_require_same(world, model->weights_hash, "the model");
}

bd_status bd_model_deploy(bd_model *model, const bd_session *session) {
  BD_CHECK(bd_model_qualify(model, session));
  BD_CHECK(bd_model_load(model, session));
  BD_CHECK(bd_model_rehearse(model, session));
  model->self_check.session = session->backend->gpu ? session : NULL;
  return BD_OK;
}

void bd_model_unload(bd_model *model) {
  model->self_check.session = NULL;
  for (int i = 0; model->queue.batches && i < model->queue.capacity; i++) bd_batch_free(&model->queue.batches[i].batch);
  for (size_t i = 0; model->queue.batches && i < BD_COUNT(model->queue.results); i++) {
    bd_device *device = model->program.backend->device;
    device->resize_landing(device, &model->queue.results[i].landing, 0);
  }
  model->queue = (__typeof__(model->queue)){0};
  bd_program_free(&model->program);
  bd_links_close(&model->links);
  bd_group_free(&model->replica);
  bd_graph_free(&model->graph);
}
