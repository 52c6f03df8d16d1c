#include <string.h>

#include "placement/graph.h"

static int64_t runs_before(const bd_value_info *value, int dim) {
  int64_t runs = value->shape[dim].blocks;
  for (int d = 0; d < dim; d++) runs *= value->shape[d].size;
  return runs;
}

/* A split survives a reshape in the dimension that cuts the elements into the same runs. */
static void follow_reshape(const bd_attributes *a, bd_labelled in[BD_SLOTS], bd_labelled result[BD_OUTPUTS]) {
  (void)a;
  bd_labelled *x = &in[BD_X];
  memset(result->labels, '.', result->value->dims);
  for (int d = 0; d < x->value->dims; d++) {
    bool survives = false;
    for (int to = 0; to < result->value->dims && !survives && x->value->shape[d].size != 1; to++) {
      survives = result->value->shape[to].size != 1 && runs_before(x->value, d) == runs_before(result->value, to) &&
                 result->labels[to] == '.';
      if (survives) result->labels[to] = x->labels[d];
    }
    if (!survives) x->labels[d] = '.';
  }
}

static void follow_transpose(const bd_attributes *a, bd_labelled in[BD_SLOTS], bd_labelled result[BD_OUTPUTS]) {
  for (int d = 0; d < result->value->dims; d++) result->labels[d] = in[BD_X].labels[a->order[d]];
}

static void keep_dim_whole(const bd_attributes *a, bd_labelled in[BD_SLOTS], bd_labelled result[BD_OUTPUTS]) {
  in[BD_X].labels[a->dim] = result->labels[a->dim] = '.';
  if (in[BD_Y].value->dims) in[BD_Y].labels[a->dim] = '.';
}

const bd_operation bd_operations[BD_OP_COUNT] = {
#define BD_OPERATION(op, ...) [op] = {.name = __VA_ARGS__},
#include "kernels/operation_list.h"
};

int bd_term_in(bd_slot slot) {
  for (int t = 0; t < BD_TERMS; t++)
    if (bd_terms[t] == slot) return t;
  return -1;
}

size_t bd_bytes_read(const bd_call *call, bd_slot slot) {
  const int t = bd_term_in(slot);
  if (t < 0 || !bd_present(&call->in[bd_term_rows[t]])) return bd_bytes(&call->in[slot]);
  return bd_elements(&call->out[0]) * bd_dtype_size(call->in[slot].dtype);
}
