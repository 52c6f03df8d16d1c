/* Each family is one description, in a file of its own. */
#pragma once

#include "layers/layers.h"

/* The result points to `c`. */
bd_architecture bd_architecture_of(const bd_config *c);

bd_architecture bd_bert(const bd_config *c);
bd_architecture bd_roberta(const bd_config *c);
bd_architecture bd_distilbert(const bd_config *c);
bd_architecture bd_mpnet(const bd_config *c);
bd_architecture bd_t5(const bd_config *c);
bd_architecture bd_megatron_bert(const bd_config *c);
bd_architecture bd_xlm_roberta_xl(const bd_config *c);
bd_architecture bd_modernbert(const bd_config *c);
bd_architecture bd_qwen3(const bd_config *c);
