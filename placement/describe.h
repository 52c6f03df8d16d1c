/* Graphs in words, for messages and for `plan`. */
#pragma once

#include "placement/graph.h"

const char *bd_activation_name(bd_activation activation);

/* "fp32 [tokens, 384]" */
void bd_describe_type(bd_buffer *out, const bd_value_info *value);

/* "embeddings:add fp32 [tokens, 384]" */
void bd_describe_value(bd_buffer *out, const bd_value_info *value);

/* "linear + bias + gelu": what the node does, in that order. */
void bd_describe_node(bd_buffer *out, const bd_node *node);

typedef struct {
  char text[512];
} bd_description_text;

/* For messages. Use `.text` within the same expression. */
bd_description_text bd_value_in_words(const bd_value_info *value);
bd_description_text bd_shape_in_words(bd_shape shape);
