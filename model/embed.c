/* Texts are dealt to the replicas in turn, which evens the work out even if they are sorted by length. */
#include "model/embed.h"

#include <inttypes.h>
#include <string.h>

#include "model/replica.h"
#include "model/sequences.h"

/* What a replica takes in one round, whose end drains the pipeline. They bound the memory for any number of texts. */
enum { ROUND_TOKENS = 1 << 22, ROUND_VALUES = 1 << 24, TEXTS_PER_TASK = 16 };

/* One replica's texts in a round. */
typedef struct {
  int64_t first, step, count;
} hand;

typedef struct {
  bd_model *model;
  const bd_session *session;
  const char *const *texts;
  int32_t *ids, *positions, *offsets; /* on a leader, as in bd_sequences */
  float *results;                     /* the graph's, before they are cut */
  int64_t result_width;
} embedding;

/* Gives each text a whole row of `ids`, and notes its length in the offset that follows it. */
static bd_status tokenize_one(const embedding *e, hand h, int64_t i, bd_buffer scratch[2]) {
  const bd_model *model = e->model;
  const char *given = e->texts[h.first + i * h.step];
  bd_text text;
  bool truncated;
  BD_CHECK(bd_model_prompted(model, (bd_text){given, strlen(given)}, &scratch[0], &text));
  BD_CHECK(bd_tokenize(model->checkpoint->tokenizer, text, &scratch[1], e->ids + i * model->max_length,
                       model->max_length, &e->offsets[i + 1], &truncated));
  return bd_check_not_empty(e->offsets[i + 1]);
}

static bd_status tokenize(const embedding *e, hand h) {
  int64_t first_bad = h.count;
  bd_status status = BD_OK;
  char reason[BD_MESSAGE_BYTES];
#pragma omp parallel if (h.count > TEXTS_PER_TASK)
  {
    bd_buffer scratch[2] = {{0}};
#pragma omp for schedule(dynamic, TEXTS_PER_TASK)
    for (int64_t i = 0; i < h.count; i++) {
      const bd_status own = tokenize_one(e, h, i, scratch);
      if (own == BD_OK) continue;
#pragma omp critical
      if (i < first_bad) first_bad = i, status = own, memcpy(reason, bd_error(), strlen(bd_error()) + 1);
    }
    bd_buffer_free(&scratch[0]);
    bd_buffer_free(&scratch[1]);
  }
  if (status != BD_OK) return bd_fail(status, "text %" PRId64 ": %s", h.first + first_bad * h.step, reason);
  for (int64_t i = 0; i < h.count; i++) {
    const int32_t start = e->offsets[i], length = e->offsets[i + 1];
    memmove(e->ids + start, e->ids + i * e->model->max_length, length * sizeof *e->ids);
    bd_model_number(e->model, e->ids + start, length, e->positions + start);
    e->offsets[i + 1] += start;
  }
  return BD_OK;
}

static bd_status run_batches(const embedding *e, int64_t count) {
  bd_model *model = e->model;
  for (int64_t submitted = 0, finished = 0; finished < count;) {
    if (submitted < count && bd_replica_has_room(model)) {
      bd_sequences batch = {e->ids, .positions = e->positions, .offsets = e->offsets + submitted, .count = 1};
      while (submitted + batch.count < count && bd_batch_has_room(model, &batch, e->offsets[count])) batch.count++;
      BD_CHECK(bd_replica_submit(model, &batch));
      submitted += batch.count;
    } else {
      const bd_results *results;
      BD_CHECK(bd_replica_finish(model, &results));
      memcpy(e->results + finished * e->result_width, results->of[0].data, bd_bytes(&results->of[0]));
      finished += results->of[0].shape[0];
    }
  }
  return BD_OK;
}

/* A failed self-check leaves no batch in hand, so the others can be told. */
static bd_status lead(const embedding *e, int64_t count) {
  const bd_status status = run_batches(e, count);
  if (!e->model->queue.count) bd_replica_dismiss(e->model);
  return status;
}

static bd_status finish_vectors(const embedding *e, hand h, float *vectors) {
  const int64_t width = bd_model_width(e->model);
  for (int64_t i = 0, text = h.first; i < h.count; i++, text += h.step) {
    float *result = e->results + i * e->result_width;
    const bd_status status = bd_model_finish_rows(e->model, e->session, result, 1, e->result_width);
    if (status != BD_OK) return bd_fail(status, "text %" PRId64 ": %s", text, bd_error());
    memcpy(vectors + text * width, result, width * sizeof *result);
  }
  return BD_OK;
}

static hand hand_of(const bd_model *model, bd_range round, int replica) {
  const int replicas = model->mesh.size[BD_DATA_AXIS];
  return (hand){round.begin + replica, replicas, bd_shard(round.count, 1, replicas, replica).count};
}

/* Collective. */
static bd_status embed_round(const embedding *e, bd_range round, float *vectors) {
  bd_model *model = e->model;
  const bd_group *world = &e->session->world;
  const bool leads = model->replica.rank == 0;
  const hand own = hand_of(model, round, model->mesh.index[BD_DATA_AXIS]);
  BD_CHECK(bd_agree(world, leads ? tokenize(e, own) : BD_OK));
  bd_status status = bd_agree(world, leads ? lead(e, own.count) : bd_replica_follow(model, NULL));
  BD_CHECK(status);
  for (int turn = 0; turn < model->mesh.size[BD_DATA_AXIS]; turn++) {
    const hand h = hand_of(model, round, turn);
    embedding from = *e;
    if (h.first != own.first) from.results += own.count * e->result_width;
    bd_broadcast(world, turn * model->replica.size, from.results, h.count * e->result_width * sizeof *from.results);
    if (status == BD_OK) status = finish_vectors(&from, h, vectors);
  }
  return status;
}

static bd_status make_room(embedding *e, bd_arena *arena, int64_t texts) {
  const bool has_others = e->model->mesh.size[BD_DATA_AXIS] > 1;
  BD_CHECK(BD_NEW(arena, e->results, (1 + has_others) * texts * e->result_width));
  BD_CHECK(BD_NEW(arena, e->ids, texts * e->model->max_length));
  BD_CHECK(BD_NEW(arena, e->positions, texts * e->model->max_length));
  return BD_NEW(arena, e->offsets, texts + 1);
}

bd_status bd_model_embed(bd_model *model, const bd_session *session, const char *const *texts, int64_t count,
                         float *vectors) {
  if (!count) return BD_OK;
  embedding e = {model, session, texts, .result_width = bd_info(&model->graph, model->graph.results[0])->shape[1].size};
  const int replicas = model->mesh.size[BD_DATA_AXIS];
  const int64_t most = bd_max(bd_min(ROUND_TOKENS / model->max_length, ROUND_VALUES / e.result_width), 1);
  const int64_t each = bd_min(most, bd_ceil_div(count, replicas));
  bd_arena arena = {0};
  const bd_status room = make_room(&e, &arena, each);
  bd_status status = bd_agree(&session->world, room);
  for (int64_t done = 0; done < count && room == BD_OK && status == BD_OK; done += each * replicas)
    status = embed_round(&e, (bd_range){done, bd_min(each * replicas, count - done)}, vectors);
  bd_arena_free(&arena);
  return status;
}
