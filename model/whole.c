#include "model/whole.h"

#include <string.h>

#include "base/words.h"
#include "model/load.h"

static int64_t count_masks(const bd_model *model, const int32_t *ids, int32_t first, int32_t end) {
  const int32_t mask = bd_model_mask_id(model);
  int64_t masks = 0;
  for (int32_t token = first; token < end; token++) masks += ids[token] == mask;
  return masks;
}

int64_t bd_output_rows(const bd_model *model, bd_sequences batch, int64_t first, int64_t count) {
  const int32_t begin = batch.offsets[first], end = batch.offsets[first + count];
  if (model->per_token || model->task == BD_TAG || model->task == BD_ANSWER) return end - begin;
  return model->task == BD_FILL_MASK ? count_masks(model, batch.ids, begin, end) : count;
}

bd_outputs bd_take_outputs(bd_outputs *rest, int64_t rows) {
  bd_outputs taken = *rest;
  for (size_t i = 0; i < BD_COUNT(rest->of) && rest->of[i].dims; i++) {
    taken.of[i].shape[0] = rows;
    rest->of[i].data = (char *)rest->of[i].data + bd_bytes(&taken.of[i]);
  }
  return taken;
}

/* A second vocabulary table could outweigh the rest of the model. This one has a row for each token of the batch. */
typedef struct {
  bd_checkpoint *checkpoint;
  bd_config config;
  const char *name;   /* NULL if the whole table is read after all */
  const int32_t *ids; /* of its rows */
} short_table;

static bd_status use_short_table(short_table *table, bd_model *model, bd_sequences *sequences, bd_arena *arena) {
  const int32_t first = sequences->offsets[0], end = sequences->offsets[sequences->count];
  int32_t *rows;
  BD_CHECK(BD_NEW(arena, rows, end));
  for (int32_t token = first; token < end; token++) rows[token] = token - first;
  table->ids = sequences->ids + first;
  sequences->ids = rows;
  table->config = *model->architecture.config;
  table->config.vocabulary = end - first;
  model->architecture.config = &table->config;
  return bd_arena_printf(arena, &table->name, "%s.weight", model->architecture.words);
}

static bd_status read_with_short_table(void *source, const char *name, const bd_slice *slice, bd_dtype dtype,
                                       void *out) {
  const short_table *table = source;
  if (!table->name || strcmp(name, table->name) != 0) return bd_read_weight(table->checkpoint, name, slice, dtype, out);
  bd_slice row = *slice;
  row.shape[0] = table->checkpoint->config.vocabulary;
  for (int64_t i = 0; out && i < slice->shape[0]; i++) {
    row.part[0] = (bd_range){table->ids[i], 1};
    BD_CHECK(
        bd_read_weight(table->checkpoint, name, &row, dtype, (char *)out + i * row.shape[1] * bd_dtype_size(dtype)));
  }
  return BD_OK;
}

/* The smallest batch size whose bounds hold these sequences. */
static int64_t batch_tokens_for(const bd_model *model, const bd_sequences *sequences) {
  const int32_t first = sequences->offsets[0], end = sequences->offsets[sequences->count];
  const int64_t masks = count_masks(model, sequences->ids, first, end);
  return bd_max(end - first, bd_max(sequences->count * BD_FEWEST_MEAN_TOKENS, masks * BD_TOKENS_PER_MASK));
}

static bd_status fetch(const bd_program *program, bd_arena *arena, bd_outputs *out) {
  *out = (bd_outputs){0};
  for (int i = 0; i < program->graph->result_count; i++) {
    float *values;
    out->of[i] = bd_program_result(program, i);
    BD_CHECK(BD_NEW(arena, values, bd_elements(&out->of[i])));
    BD_CHECK(bd_program_fetch(program, i, values));
    out->of[i].data = values;
  }
  return BD_OK;
}

bd_status bd_run_whole(const bd_model *model, const bd_session *session, bd_sequences sequences, bd_arena *arena,
                       bd_outputs *out) {
  bd_model whole = *model;
  whole.graph = (bd_graph){0};
  whole.program = (bd_program){0};
  whole.batch_tokens = batch_tokens_for(model, &sequences);
  whole.max_length = (int)bd_min(model->max_length, whole.batch_tokens);
  bd_batch batch = {0};
  short_table table = {.checkpoint = model->checkpoint};
  const bool scores_vocabulary = model->task == BD_FILL_MASK || model->embedding.sparse;
  bd_status status;
  if (!scores_vocabulary) BD_TRY(use_short_table(&table, &whole, &sequences, arena));
  BD_TRY(bd_model_compile_share(&whole, session, 1, 0, (bd_layout){.tp = 1, .pp = 1}));
  BD_TRY(bd_program_stream(&whole.program, (bd_weight_reader){read_with_short_table, .source = &table}));
  const size_t bytes = whole.program.weight_bytes + whole.program.activation_bytes;
  if (session->rank_memory && bytes > session->rank_memory)
    BD_TRY(bd_fail(BD_ERR_MEMORY, "one step of the whole model needs %s", bd_bytes_in_words(bytes).text));
  BD_TRY(bd_batch_pack(&batch, &sequences, bd_model_mask_id(model), 1));
  BD_TRY(bd_batch_run(&batch, &whole.inputs, &whole.program, &(bd_links){0}));
  BD_TRY(fetch(&whole.program, arena, out));
done:
  bd_batch_free(&batch);
  bd_program_free(&whole.program);
  bd_graph_free(&whole.graph);
  return status;
}
