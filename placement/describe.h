/* Graphs in words, for messages and for `plan`. */
#pragma once

#include "placement/graph.h"

/* "fp32 [tokens, 384]" */
void bd_describe_type(bd_buffer *out, const bd_value_info *value);

/* "embeddings:add fp32 [tokens, 384]" */
void bd_describe_value(bd_buffer *out, const bd_value_info *value);

/* "linear + bias + gelu": what the node does, in that order. */
void bd_describe_node(bd_buffer *out, const bd_node *node);
