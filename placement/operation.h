/* What the planner, the executor and the cost model know of an operation. The records are in operation_list.h. */
#pragma once

#include "dist/collectives.h"
#include "kernels/operations.h"

/* A label for each dimension of each operand and each result, as in einsum. '*' stands for any leading dimensions, and
 * '.' for one that stays whole. A capital is a batch's own dimension, numbered from 0 in each replica, which only the
 * data axis splits. No operation takes P, so a bias is added once. */
typedef struct {
  const char *in[BD_SLOTS], *out[BD_OUTPUTS];
} bd_rule;
enum { BD_MOST_RULES = 2 };

typedef struct {
  const struct bd_value_info *value;
  char labels[BD_MAX_DIMS + 1];
} bd_labelled;

typedef struct {
  const char *name;
  /* A row-wise kernel takes each of its terms in any float type. */
  enum { BD_KERNEL, BD_ROW_WISE, BD_NO_KERNEL, BD_LOCAL_CONVERSION, BD_COLLECTIVE } kind;
  /* A bit for each operand whose leading dimensions the kernel sees as one. It sees its results as it sees X. */
  enum { BD_AS_SHAPED, BD_X_AS_ROWS = 1 << BD_X, BD_TERMS_AS_ROWS = 1 << BD_X | 1 << BD_Y | 1 << BD_Z } view;
  /* What sets its time. A GEMM that has not been fused in, so that there is no WEIGHT, costs its bytes. */
  enum { BD_COSTS_NOTHING, BD_COSTS_BYTES, BD_COSTS_GEMM, BD_COSTS_ATTENTION, BD_COSTS_TRANSFER } cost;
  bd_rule rules[BD_MOST_RULES];
  /* Optional. Amends the labels where they depend on shapes or attributes. */
  void (*relabel)(const bd_attributes *attributes, bd_labelled in[BD_SLOTS], bd_labelled out[BD_OUTPUTS]);
  bool narrow_summands;      /* A partial result of a 16-bit X travels in 16 bits. */
  bd_transfer_kind transfer; /* of a collective */
} bd_operation;

extern const bd_operation bd_operations[BD_OP_COUNT];

static inline const char *bd_op_name(bd_op op) { return bd_operations[op].name; }
static inline bool bd_is_collective(bd_op op) { return bd_operations[op].kind == BD_COLLECTIVE; }
static inline bool bd_is_conversion(bd_op op) {
  return bd_is_collective(op) || bd_operations[op].kind == BD_LOCAL_CONVERSION;
}
static inline bool bd_has_kernel(bd_op op) { return !bd_is_conversion(op) && bd_operations[op].kind != BD_NO_KERNEL; }

static inline uint64_t bd_op_bit(bd_op op) { return UINT64_C(1) << op; }
_Static_assert(BD_OP_COUNT <= 64, "a set of operations is 64 bits");

/* Which of bd_terms the slot is, or -1. */
int bd_term_in(bd_slot slot);

/* What a kernel has to read of an operand: of a table, only the rows that it gathers. */
size_t bd_bytes_read(const bd_call *call, bd_slot slot);
