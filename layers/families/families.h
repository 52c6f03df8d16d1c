/* Each family is one record, in a file of its own. */
#pragma once

#include "checkpoint/family.h"
#include "layers/layers.h"

#define BD_FAMILY(record) extern const bd_family record;
#include "layers/families/list.h"
#undef BD_FAMILY
extern const bd_family *const bd_families[];

/* Of the family whose id `c` has. The result points to `c`. */
bd_architecture bd_architecture_of(const bd_config *c);

/* The two families that others start from. */
void bd_read_bert(bd_settings *s, bd_config *c);
void bd_read_roberta(bd_settings *s, bd_config *c);
bd_architecture bd_bert(const bd_config *c);
bd_architecture bd_roberta(const bd_config *c);
