#include "placement/rules.h"

#include <ctype.h>
#include <string.h>

/* clang-format off */
bd_op bd_conversion(bd_sbp from, bd_sbp to) {
  static const bd_op steps[3][3] = {
    /*          to B              to P             to S */
    [BD_B]  = {BD_OP_COUNT,      BD_OP_ZERO_FILL, BD_OP_KEEP_SHARE},
    [BD_P]  = {BD_OP_ALL_REDUCE, BD_OP_COUNT,     BD_OP_REDUCE_SCATTER},
    [BD_S0] = {BD_OP_ALL_GATHER, BD_OP_ZERO_FILL, BD_OP_ALL_TO_ALL},
  };
  return steps[bd_min(from, BD_S0)][bd_min(to, BD_S0)];
}
/* clang-format on */

/* A node's operands, and then its results. */
enum { RESULTS = BD_SLOTS, OPERANDS = RESULTS + BD_OUTPUTS };

/* Leading dimensions are numbered from the right, so that operands line up as they do in broadcasting. */
static bool spell_out(bd_labelled *o, const char *pattern) {
  if (!pattern) return memset(o->labels, '.', o->value->dims), true;
  const bool has_star = *pattern == '*';
  const int leading = o->value->dims - (int)strlen(pattern + has_star);
  if (leading < 0 || (leading && !has_star)) return false;
  for (int d = 0; d < leading; d++) o->labels[d] = (char)('0' + leading - 1 - d);
  memcpy(o->labels + leading, pattern + has_star, o->value->dims - leading);
  return true;
}

static bool label_operands(const bd_graph *graph, const bd_node *node, const bd_rule *rule,
                           bd_labelled operands[OPERANDS]) {
  static const bd_value_info absent;
  for (int i = 0; i < OPERANDS; i++) {
    const bd_value value = i < RESULTS ? node->in[i] : node->out[i - RESULTS];
    operands[i] = (bd_labelled){.value = value ? bd_info(graph, value) : &absent};
    if (value && !spell_out(&operands[i], i < RESULTS ? rule->in[i] : rule->out[i - RESULTS])) return false;
  }
  return true;
}

/* Whether every rank's share of the one dimension lies where its share of the other does. */
static bool cut_alike(bd_op op, const bd_dim *a, const bd_dim *b, const bd_mesh *mesh) {
  if (a->symbol != BD_FIXED || b->symbol != BD_FIXED) return true;
  if (op != BD_OP_RESHAPE && a->size == b->size && a->blocks != b->blocks) return false;
  const int ranks = mesh->size[BD_DATA_AXIS] * mesh->size[BD_TENSOR_AXIS];
  return bd_parts_of(a) == bd_parts_of(b) || (bd_parts_of(a) % ranks == 0 && bd_parts_of(b) % ranks == 0);
}

static bool split_by(char label, bd_op op, const bd_labelled operands[OPERANDS], const bd_mesh *mesh,
                     bd_signature *out) {
  const bd_dim *first = NULL;
  *out = (bd_signature){0};
  for (int i = 0; i < BD_OUTPUTS; i++) out->out[i] = BD_P;
  for (int i = 0; i < OPERANDS; i++) {
    const char *found = strchr(operands[i].labels, label);
    if (!found) continue;
    const bd_dim *dim = &operands[i].value->shape[found - operands[i].labels];
    const bool is_broadcast = dim->symbol == BD_FIXED && dim->size == 1;
    if (is_broadcast && (i >= RESULTS || i == BD_X)) return false;
    if (is_broadcast) continue;
    if (isupper(label) && dim->symbol == BD_FIXED) return false;
    if (first && !cut_alike(op, first, dim, mesh)) return false;
    if (!first) first = dim;
    *(i < RESULTS ? &out->in[i] : &out->out[i - RESULTS]) = BD_S0 + (found - operands[i].labels);
  }
  return true;
}

/* A result with a row for each shard is split along the tensor axis, and only along that. */
static bool suits_results(const bd_graph *graph, const bd_node *node, const bd_signature *signature, bd_axis axis) {
  for (int i = 0; i < BD_OUTPUTS; i++) {
    const bool is_per_shard = bd_info(graph, node->out[i])->shape[0].symbol == BD_SHARDS;
    if (is_per_shard && (signature->out[i] == BD_S0) != (axis == BD_TENSOR_AXIS)) return false;
  }
  return true;
}

int bd_signatures(const bd_graph *graph, const bd_node *node, const bd_operation *operation, const bd_mesh *mesh,
                  bd_axis axis, bd_signature out[BD_MOST_SIGNATURES]) {
  out[0] = (bd_signature){0};
  int count = suits_results(graph, node, &out[0], axis);
  for (const bd_rule *rule = operation->rules; rule < operation->rules + BD_MOST_RULES; rule++) {
    bd_labelled operands[OPERANDS];
    if (!rule->out[0] || !label_operands(graph, node, rule, operands)) continue;
    if (operation->relabel) operation->relabel(&node->attributes, operands, operands + RESULTS);
    char tried[2 * BD_MAX_DIMS + 2] = ".";
    for (int slot = 0; slot < BD_SLOTS; slot++)
      for (const char *label = operands[slot].labels; *label; label++) {
        if (strchr(tried, *label) || (isupper(*label) && axis != BD_DATA_AXIS)) continue;
        tried[strlen(tried)] = *label;
        bd_signature *next = &out[count];
        count += split_by(*label, node->op, operands, mesh, next) && suits_results(graph, node, next, axis);
      }
  }
  return count;
}
