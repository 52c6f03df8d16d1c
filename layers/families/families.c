#include "layers/families/families.h"

#define BD_FAMILY(record) &(record),
const bd_family *const bd_families[] = {
#include "layers/families/list.h"
    NULL};

bd_architecture bd_architecture_of(const bd_config *c) {
  bd_family_list family = bd_families;
  while ((*family)->id != c->family) family++;
  return (*family)->architecture(c);
}
