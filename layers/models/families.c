#include "layers/models/families.h"

bd_architecture bd_architecture_of(const bd_config *c) {
  static bd_architecture (*const describe[BD_FAMILIES])(const bd_config *) = {
      [BD_BERT] = bd_bert,
      [BD_ROBERTA] = bd_roberta,
      [BD_DISTILBERT] = bd_distilbert,
      [BD_MPNET] = bd_mpnet,
      [BD_T5] = bd_t5,
      [BD_MEGATRON_BERT] = bd_megatron_bert,
      [BD_XLM_ROBERTA_XL] = bd_xlm_roberta_xl,
      [BD_MODERNBERT] = bd_modernbert,
      [BD_QWEN3] = bd_qwen3,
  };
  return describe[c->family](c);
}
