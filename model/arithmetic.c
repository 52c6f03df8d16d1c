#include "model/arithmetic.h"
static bool on_any_rank(const bd_session *session, bool holds) { return bd_sum(&session->world, holds) > 0; }

/* Collective. Processors that disagree on their fastest type all have fp32. */
static bd_dtype fastest_dtype(const bd_session *session, const bd_model *model) {
  const bd_backend *backend = session->backend;
  if (bd_require_same(&session->world, backend->default_dtype, "the dtype") != BD_OK) return BD_F32;
  if (!model) return backend->default_dtype;
  /* Residuals that no norm bounds outgrow fp16, and the CPU's bf16 kernels need even sizes. */
  const bd_config *c = model->architecture.config;
  if (backend->device->is_host && (c->hidden | c->embedding_size | c->inner | c->head_size) % 2) return BD_F32;
  return backend->default_dtype == BD_F16 && model->architecture.pre_norm ? BD_BF16 : backend->default_dtype;
}

/* With summands rounded to bf16 too, bert-base's empty row falls below auto's bound at --tp 2. A GPU's bf16 is only for
 * pre-norm families. */
static bd_numerics unquantised(const bd_backend *backend, bd_dtype dtype) {
  bd_numerics numerics = bd_numerics_of(BD_UNQUANTISED, dtype);
  if (dtype == BD_BF16 && backend->has_integers) numerics.collectives = BD_F32;
  return numerics;
}

/* int16 keeps more of a weight than bf16, and every CPU has it, so one rank that prefers it decides for all. */
bd_numerics bd_way_to_run(const bd_session *session, const bd_model *model, bd_dtype dtype) {
  if (dtype != BD_BF16 || !on_any_rank(session, session->backend->prefers_int16))
    return unquantised(session->backend, dtype);
  /* Pre-norm families magnify any rounding on rare rows, and int16 products are as fast from fp32. */
  return bd_numerics_of(BD_INT16, model && model->architecture.pre_norm ? BD_F32 : BD_BF16);
}

static bool can_run(const bd_backend *backend, const bd_numerics *numerics) {
  return bd_has_precision(backend, numerics->products) && backend->dtypes >> numerics->operands & 1;
}

bool bd_all_can_run(const bd_session *session, const bd_numerics *numerics) {
  return !on_any_rank(session, !can_run(session->backend, numerics));
}

/* A table that is stored in bf16 would take twice the memory in fp32, for the same values. */
bd_numerics bd_suit_tables(bd_numerics numerics, const bd_model *model) {
  if (model && model->stores_words_in_bf16 && numerics.products == BD_INT16) numerics.tables = BD_BF16;
  return numerics;
}

static bd_status refuse(const bd_session *session, bool is_fp8) {
  const bd_backend *backend = session->backend;
  return bd_fail(BD_ERR_USAGE, "the %s back end (%s) cannot run in %s%s; --dtype auto and fp32 work", backend->name,
                 backend->description, session->options.dtype,
                 is_fp8 ? ", which needs a GPU of sm_89 or later, and on sm_89 cuBLAS 12.1.3" : "");
}

bd_status bd_resolve_numerics(bd_session *session, const bd_model *model) {
  const char *wanted = session->options.dtype;
  bd_dtype operands = fastest_dtype(session, model);
  for (bd_dtype dtype = BD_F32; dtype <= BD_BF16; dtype++)
    if (bd_chose(wanted, bd_dtype_name(dtype))) operands = dtype;
  bd_precision products = BD_UNQUANTISED;
  for (bd_precision precision = BD_INT8; precision <= BD_FP8; precision++)
    if (bd_chose(wanted, bd_precision_name(precision))) products = precision;
  const bool runs = can_run(session->backend, &(bd_numerics){.products = products, .operands = operands});
  BD_CHECK(bd_agree(&session->world, runs ? BD_OK : refuse(session, products == BD_FP8)));

  session->yardstick = bd_way_to_run(session, model, operands);
  session->numerics = products ? bd_numerics_of(products, operands) : bd_suit_tables(session->yardstick, model);
  return BD_OK;
}
