#include "placement/folding.h"

enum { MATRIX, BIAS, GAMMA, BETA, SOURCES };

/* What a folded weight is made of. Any of them may be absent. */
typedef struct {
  bd_value_info weight[SOURCES];
  bd_tensor share[SOURCES];
} sources;

/* Gives each source in fp32, so that the result is rounded once, or NULL. Without an arena, it only checks. */
static bd_status read_sources(const sources *s, bd_weight_reader reader, bd_arena *arena, float *values[SOURCES]) {
  for (int i = 0; i < SOURCES; i++) {
    bd_tensor share = s->share[i];
    share.dtype = BD_F32;
    values[i] = NULL;
    if (!bd_present(&share)) continue;
    if (arena) BD_CHECK(BD_NEW(arena, values[i], bd_elements(&share)));
    BD_CHECK(bd_read_share(reader, &s->weight[i], &share, values[i]));
  }
  return BD_OK;
}

static void scale_and_centre(float *row, const float *gamma, int64_t width) {
  double sum = 0;
  for (int64_t i = 0; i < width; i++) sum += row[i] *= gamma[i];
  const float mean = (float)(sum / (double)width);
  for (int64_t i = 0; i < width; i++) row[i] -= mean;
}

static bd_status make_matrix(const bd_value_info *weight, const bd_tensor *share, bd_weight_reader reader, void *out) {
  bd_arena arena = {0};
  float *values[SOURCES];
  const bd_status status = read_sources(weight->recipe.context, reader, out ? &arena : NULL, values);
  if (status == BD_OK && out) {
    const int64_t width = share->shape[1];
    for (int64_t row = 0; row < share->shape[0]; row++)
      scale_and_centre(values[MATRIX] + row * width, values[GAMMA], width);
    bd_convert(out, share->dtype, values[MATRIX], BD_F32, bd_elements(share));
  }
  bd_arena_free(&arena);
  return status;
}

static double dot(const float *a, const float *b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
  return sum;
}

static bd_status make_bias(const bd_value_info *weight, const bd_tensor *share, bd_weight_reader reader, void *out) {
  const sources *s = weight->recipe.context;
  bd_arena arena = {0};
  float *values[SOURCES], *bias = out;
  const bd_status status = read_sources(s, reader, out ? &arena : NULL, values);
  const int64_t width = s->share[BETA].shape[0];
  for (int64_t i = 0; status == BD_OK && out && i < share->shape[0]; i++) {
    const double shift = values[MATRIX] ? dot(values[MATRIX] + i * width, values[BETA], width) : values[BETA][i];
    bias[i] = (float)(shift + (values[BIAS] ? values[BIAS][i] : 0));
  }
  bd_arena_free(&arena);
  return status;
}

/* `form` has the new weight's type, shape, placement and `make`. */
static bd_status add_folded(bd_graph *graph, const bd_mesh *mesh, bd_value_info form, const bd_value from[SOURCES],
                            bd_value *out) {
  sources *s;
  BD_CHECK(BD_NEW(&graph->names, s, 1));
  for (int i = 0; i < SOURCES; i++) {
    s->weight[i] = *bd_info(graph, from[i]);
    s->share[i] = bd_local_tensor(&s->weight[i], mesh, &(bd_sizes){0});
  }
  form.recipe.context = s;
  form.recipe.is_rewrite = true;
  BD_CHECK(bd_arena_printf(&graph->names, &form.name, "%s, folded", form.name));
  *out = bd_add_value(graph, form);
  return graph->status;
}

/* The product's bias, or the one that it would have. */
static bd_value_info bias_form(const bd_graph *graph, const bd_node *product, bd_value beta) {
  const bd_value_info *matrix = bd_info(graph, product->in[BD_WEIGHT]);
  bd_value_info form = {bd_info(graph, product->in[BD_BIAS] ? product->in[BD_BIAS] : beta)->name,
                        BD_WEIGHT_VALUE,
                        BD_F32,
                        .dims = 1,
                        .shape = {matrix->shape[0]},
                        .recipe.make = make_bias};
  for (bd_axis axis = 0; axis < BD_AXES; axis++) form.placement[axis] = matrix->placement[axis] == BD_S0 ? BD_S0 : BD_B;
  return form;
}

bd_status bd_fold_norm_of_x(bd_graph *graph, const bd_mesh *mesh, const bd_node *norm, bd_node *product) {
  const bd_value matrix = product->in[BD_WEIGHT], beta = norm->in[BD_BETA];
  const bd_value shifted[SOURCES] = {[MATRIX] = matrix, [BIAS] = product->in[BD_BIAS], [BETA] = beta};
  if (beta) BD_CHECK(add_folded(graph, mesh, bias_form(graph, product, beta), shifted, &product->in[BD_BIAS]));
  const bd_value scaled[SOURCES] = {[MATRIX] = matrix, [GAMMA] = norm->in[BD_GAMMA]};
  bd_value_info form = *bd_info(graph, matrix);
  form.recipe.make = make_matrix;
  return add_folded(graph, mesh, form, scaled, &product->in[BD_WEIGHT]);
}

bd_status bd_fold_norm_of_residual(bd_graph *graph, const bd_mesh *mesh, const bd_node *norm, bd_node *product) {
  const bd_value beta = norm->in[BD_BETA], shifted[SOURCES] = {[BIAS] = product->in[BD_BIAS], [BETA] = beta};
  return beta ? add_folded(graph, mesh, bias_form(graph, product, beta), shifted, &product->in[BD_BIAS]) : BD_OK;
}
