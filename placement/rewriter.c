#include "placement/rewriter.h"

#include <string.h>

bd_node *bd_producer_of(const bd_rewriter *r, bd_value value) {
  for (bd_node *node = bd_nodes(r->graph); node < bd_nodes_end(r); node++)
    for (int i = 0; i < BD_OUTPUTS; i++)
      if (node->out[i] == value) return node;
  return NULL;
}

int bd_reads_of(const bd_node *node, bd_value value) {
  int reads = 0;
  for (int slot = 0; value && slot < BD_SLOTS; slot++) reads += node->in[slot] == value;
  return reads;
}

bool bd_has_one_reader(const bd_rewriter *r, bd_value value) {
  int reads = bd_is_result(r->graph, value);
  for (const bd_node *node = bd_nodes(r->graph); node < bd_nodes_end(r); node++) reads += bd_reads_of(node, value);
  return reads == 1;
}

bool bd_accepted(const bd_rewriter *r, const bd_node *node) {
  const bd_call call = bd_local_call(r->graph, node, r->mesh, r->bounds);
  return bd_backend_takes(r->backend, &call);
}

void bd_remove_node(const bd_rewriter *r, bd_node *node) {
  memmove(node, node + 1, (bd_nodes_end(r) - node - 1) * sizeof *node);
  r->graph->nodes.size -= sizeof *node;
}
