#include "placement/describe.h"

#include <inttypes.h>
#include <stdio.h>

const char *bd_activation_name(bd_activation activation) {
  static const char *const names[] = {
      [BD_IDENTITY] = "identity", [BD_GELU] = "gelu", [BD_GELU_TANH] = "gelu-tanh",
      [BD_RELU] = "relu",         [BD_TANH] = "tanh", [BD_SILU] = "silu",
  };
  return names[activation];
}

static void describe_dims(bd_buffer *out, int dims, const bd_dim *shape) {
  static const char *const symbols[BD_SYMBOLS] = {"", "tokens", "sequences", "masks", "shards"};
  bd_buffer_printf(out, "[");
  for (int d = 0; d < dims; d++) {
    const bd_dim *dim = &shape[d];
    bd_buffer_printf(out, "%s%s", d ? ", " : "", (unsigned)dim->symbol < BD_SYMBOLS ? symbols[dim->symbol] : "?");
    if (dim->size || dim->symbol == BD_FIXED)
      bd_buffer_printf(out, "%s%" PRId64, dim->symbol == BD_FIXED ? "" : "+", dim->size);
  }
  bd_buffer_printf(out, "]");
}

void bd_describe_type(bd_buffer *out, const bd_value_info *value) {
  bd_buffer_printf(out, "%s ", bd_dtype_name(value->dtype));
  describe_dims(out, value->dims, value->shape);
}

void bd_describe_value(bd_buffer *out, const bd_value_info *value) {
  bd_buffer_printf(out, "%s ", value->name);
  bd_describe_type(out, value);
}

static bd_description_text take_text(bd_buffer *buffer) {
  bd_description_text words;
  snprintf(words.text, sizeof words.text, "%s", buffer->failed ? "?" : buffer->data);
  bd_buffer_free(buffer);
  return words;
}

bd_description_text bd_value_in_words(const bd_value_info *value) {
  bd_buffer buffer = {0};
  bd_describe_value(&buffer, value);
  return take_text(&buffer);
}

bd_description_text bd_shape_in_words(bd_shape shape) {
  bd_buffer buffer = {0};
  describe_dims(&buffer, shape.dims, shape.dim);
  return take_text(&buffer);
}

void bd_describe_node(bd_buffer *out, const bd_node *node) {
  static const bd_op fusable[] = {BD_OP_GATHER, BD_OP_LINEAR,       BD_OP_BIAS,       BD_OP_ADD,  BD_OP_ACTIVATION,
                                  BD_OP_GATE,   BD_OP_ATTENTION,    BD_OP_LAYER_NORM, BD_OP_POOL, BD_OP_NORMALIZE,
                                  BD_OP_TOP_K,  BD_OP_TERM_WEIGHTS, BD_OP_CAST};
  if (!node->fused && node->op != BD_OP_ACTIVATION) bd_buffer_printf(out, "%s", bd_op_name(node->op));
  const uint64_t parts = node->fused | (node->op == BD_OP_ACTIVATION ? bd_op_bit(BD_OP_ACTIVATION) : 0);
  const char *separator = "";
  for (const bd_op *op = fusable; op < fusable + BD_COUNT(fusable); op++) {
    if (!(parts & bd_op_bit(*op))) continue;
    bd_buffer_printf(out, "%s%s", separator,
                     *op == BD_OP_ACTIVATION ? bd_activation_name(node->attributes.activation) : bd_op_name(*op));
    separator = " + ";
  }
}
