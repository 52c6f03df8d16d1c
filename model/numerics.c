#include "model/numerics.h"

#include <string.h>

/* bf16's 8 bits would not last through a model's layers as residuals, but beside int8's rounding they do not count.
 * Journals store the names. */
const bd_numerics bd_all_numerics[] = {
    /* name, --dtype, products, operands, collectives, residuals, tables */
    {"fp32", "fp32", BD_UNQUANTISED, BD_F32, BD_F32, BD_F32, BD_F32},
    {"fp16", "fp16", BD_UNQUANTISED, BD_F16, BD_F16, BD_F16, BD_F16},
    {"bf16", "bf16", BD_UNQUANTISED, BD_BF16, BD_BF16, BD_F32, BD_BF16},
    {"int16+fp32", "bf16", BD_INT16, BD_F32, BD_F32, BD_F32, BD_F32},
    {"int16+bf16", "bf16", BD_INT16, BD_BF16, BD_BF16, BD_F32, BD_BF16},
    {"int8+fp32", "int8", BD_INT8, BD_F32, BD_F32, BD_F32, BD_F32},
    {"int8+bf16", "int8", BD_INT8, BD_BF16, BD_BF16, BD_BF16, BD_BF16},
    {"fp8+fp32", "fp8", BD_FP8, BD_F32, BD_F32, BD_F32, BD_F32},
    {"fp8+fp16", "fp8", BD_FP8, BD_F16, BD_F16, BD_F16, BD_F16},
    {"fp8+bf16", "fp8", BD_FP8, BD_BF16, BD_BF16, BD_F32, BD_BF16},
};
const size_t bd_numerics_count = BD_COUNT(bd_all_numerics);

bd_numerics bd_numerics_of(bd_precision products, bd_dtype operands) {
  const bd_numerics *n = bd_all_numerics;
  while (n->products != products || n->operands != operands) n++;
  return *n;
}

const bd_numerics *bd_numerics_named(const char *name) {
  for (size_t i = 0; i < bd_numerics_count; i++)
    if (strcmp(name, bd_all_numerics[i].name) == 0) return &bd_all_numerics[i];
  return NULL;
}

const char *bd_products_name(const bd_numerics *n) {
  return n->products ? bd_precision_name(n->products) : bd_dtype_name(n->operands);
}

size_t bd_weight_size(const bd_numerics *n) {
  if (bd_is_8_bit(n->products)) return 1;
  return n->products ? sizeof(int16_t) : bd_dtype_size(n->operands);
}

void bd_numerics_describe(bd_buffer *out, const bd_numerics *n) {
  bd_buffer_printf(out, "%s: products and weights %s, operands %s, collectives %s, residuals %s, tables %s", n->name,
                   bd_products_name(n), bd_dtype_name(n->operands), bd_dtype_name(n->collectives),
                   bd_dtype_name(n->residuals), bd_dtype_name(n->tables));
}

void bd_numerics_append_json(bd_buffer *json, const bd_numerics *n) {
  const char *products = bd_products_name(n);
  bd_buffer_printf(json,
                   "{\"name\":\"%s\",\"products\":\"%s\",\"weights\":\"%s\",\"operands\":\"%s\",\"collectives\":\"%s\","
                   "\"residuals\":\"%s\",\"tables\":\"%s\"}",
                   n->name, products, products, bd_dtype_name(n->operands), bd_dtype_name(n->collectives),
                   bd_dtype_name(n->residuals), bd_dtype_name(n->tables));
}
