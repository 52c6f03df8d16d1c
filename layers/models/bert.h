#pragma once

#include "layers/layers.h"

typedef struct {
  bd_value states; /* [tokens, hidden] */
  bd_value words;  /* the embedding table */
} bd_encoder;

bd_encoder bd_bert(bd_scope s, const bd_config *c, const bd_batch_inputs *batch);

bd_ranking bd_bert_masked_lm(bd_scope s, const bd_config *c, bd_encoder encoder, const bd_batch_inputs *batch,
                             int top_k);

/* A checkpoint with this tensor has the masked-LM head. */
#define BD_BERT_LM_HEAD_TENSOR "cls.predictions.transform.dense.weight"
