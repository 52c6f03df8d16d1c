/* The number types that a model runs in. */
#pragma once

#include "base/buffer.h"
#include "base/dtype.h"

typedef struct {
  const char *name;      /* "bf16" or, where GEMMs quantise, their type and the operands': "int16+bf16" */
  const char *dtype;     /* the --dtype that it belongs to */
  bd_precision products; /* what GEMMs quantise their weights and operands to, if anything */
  bd_dtype operands;     /* what GEMMs and attention read */
  bd_dtype collectives;  /* what partial sums travel in */
  bd_dtype residuals;
  bd_dtype tables; /* the vocabulary's; the small ones have the operands' type */
} bd_numerics;

/* Every arithmetic that a job can use. */
extern const bd_numerics bd_all_numerics[];
extern const size_t bd_numerics_count;

/* The one with these types, which has to exist. */
bd_numerics bd_numerics_of(bd_precision products, bd_dtype operands);

/* NULL if there is none. */
const bd_numerics *bd_numerics_named(const char *name);

/* The type of GEMMs, and of the weights that they keep. */
const char *bd_products_name(const bd_numerics *n);

/* The bytes of one such weight. */
size_t bd_weight_size(const bd_numerics *n);

/* "int16+bf16: products and weights int16, operands bf16, collectives bf16, residuals fp32, tables bf16" */
void bd_numerics_describe(bd_buffer *out, const bd_numerics *n);
void bd_numerics_append_json(bd_buffer *json, const bd_numerics *n);
