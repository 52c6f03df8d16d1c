/* From a model's settings to its graph, and one rank's compiled share of that. */
#include "model/model.h"

static void build_graph(bd_model *model, const bd_session *session) {
  const bd_numerics *numerics = &session->numerics;
  bd_scope s = bd_root_scope(&model->graph, numerics->operands);
  s.precision = numerics->products;
  s.stream = numerics->residuals;
  model->graph.sums_in_fp32 = numerics->collectives == BD_F32;
  model->architecture.narrow_vocabulary = numerics->tables != numerics->operands;
  const bd_architecture *a = &model->architecture;
  s.stages = model->mesh.stages;
  const bd_batch_inputs *batch = &model->inputs;
  model->inputs = bd_declare_batch(s, model->max_length);
  if (model->task == BD_FILL_MASK) {
    const bd_ranking best = bd_fill_masks(s, a, batch, model->top_k);
    bd_result(s, best.probabilities);
    bd_result(s, best.tokens);
  } else if (model->task == BD_CLASSIFY || model->task == BD_RERANK) {
    bd_result(s, bd_classify_sequences(s, a, batch));
  } else if (model->task == BD_TAG) {
    bd_result(s, bd_classify_tokens(s, a, &a->tagger, a->config->labels, batch));
  } else if (model->task == BD_ANSWER) {
    bd_result(s, bd_classify_tokens(s, a, &a->span_finder, 2, batch));
  } else if (model->embedding.sparse) {
    bd_result(s, bd_sparse_embeddings(s, a, batch));
  } else if (model->per_token) {
    bd_result(s, bd_token_embeddings(s, a, batch));
  } else {
    bd_result(s, bd_sentence_embeddings(s, a, &model->embedding, batch, model->prompt_tokens));
  }
}

bool bd_model_can_split(const bd_model *model, int ranks, int tp, int pp) {
  const bd_config *c = &model->checkpoint->config;
  return tp <= c->key_heads && pp <= bd_max(c->layers, 1) && ranks % (tp * pp) == 0;
}

bd_status bd_model_compile_share(bd_model *model, const bd_session *session, int ranks, int rank, bd_layout layout) {
  bd_program_free(&model->program);
  bd_graph_free(&model->graph);
  layout.splits_tokens &= layout.tp > 1;
  layout.overlaps &= layout.tp > 1;
  model->layout = layout;
  model->mesh = bd_mesh_of(ranks, rank, layout.tp, layout.pp);
  model->graph.splits_tokens = layout.splits_tokens;
  build_graph(model, session);
  const int64_t tokens = bd_max(model->batch_tokens, model->max_length);
  model->batch_bounds = (bd_sizes){.of = {[BD_TOKENS] = tokens,
                                          [BD_SEQUENCES] = bd_ceil_div(tokens, BD_FEWEST_MEAN_TOKENS),
                                          [BD_MASKS] = bd_max(tokens / BD_TOKENS_PER_MASK, model->max_length)}};
  BD_CHECK(bd_program_compile(&model->program, &model->graph, &model->mesh, &model->batch_bounds, session->backend));
  if (layout.overlaps) bd_program_add_lane(&model->program);
  return BD_OK;
}

bd_status bd_model_recompile(bd_model *model, const bd_session *session) {
  const bd_layout layout = model->layout;
  const int ranks = model->mesh.size[BD_DATA_AXIS] * layout.pp * layout.tp;
  return bd_agree(&session->world, bd_model_compile_share(model, session, ranks, session->world.rank % ranks, layout));
}

int64_t bd_model_width(const bd_model *model) {
  const int64_t whole = bd_info(&model->graph, model->graph.results[0])->shape[1].size;
  return model->embedding.dimensions ? bd_min(model->embedding.dimensions, whole) : whole;
}
