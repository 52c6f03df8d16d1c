/* Chooses the CPU's kernels: an instruction set, and whose products. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/levels.h"
#include "kernels/cpu/onednn.h"
#include "kernels/reference/reference.h"
#include "kernels/reference/widened.h"

typedef struct {
  const char *name;
  const bd_cpu_kernels *kernels;
  bool supported, has_bf16;
} level;

/* The best level that the processor has, no higher than BERT_DIST_ISA. */
static bd_status choose_level(level *out) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
#endif
  const level levels[] = {
      {"portable", &bd_cpu_portable, true, false},
#ifdef __x86_64__
      {"avx2", &bd_cpu_avx2, avx2, false},
      {"avx512", &bd_cpu_avx512, avx512, false},
      {"avx512-vnni", &bd_cpu_avx512_vnni, vnni, false},
      {"avx512-bf16", &bd_cpu_avx512_bf16, vnni && __builtin_cpu_supports("avx512bf16"), true},
#endif
  };
  const char *cap = getenv("BERT_DIST_ISA");
  *out = levels[0];
  for (size_t i = 0; i < BD_COUNT(levels); i++) {
    if (levels[i].supported) *out = levels[i];
    if (cap && strcmp(cap, levels[i].name) == 0) return BD_OK;
  }
  if (cap && *cap)
    return bd_fail(BD_ERR_USAGE,
                   "BERT_DIST_ISA is \"%s\", not portable or, on x86, avx2, avx512, avx512-vnni or avx512-bf16", cap);
  return BD_OK;
}

typedef enum { OWN, OWN_FLOAT, ONEDNN } products_kind;
static const char *const products_names[] = {"own", "own-float", "onednn"};

/* Our own products are the faster ones on x86 vector units: docs/performance.md has the figures. */
static bd_status choose_products(const level *isa, products_kind *out) {
  const bool portable = isa->kernels == &bd_cpu_portable;
#ifdef BD_ONEDNN
  const products_kind last = ONEDNN;
  *out = portable || (isa->has_bf16 && bd_onednn_has_amx()) ? ONEDNN : OWN;
#else
  const products_kind last = OWN_FLOAT;
  *out = portable ? OWN_FLOAT : OWN;
#endif
  const char *wanted = getenv("BERT_DIST_PRODUCTS");
  if (!wanted || !*wanted) return BD_OK;
  for (*out = OWN; *out <= last; ++*out)
    if (strcmp(wanted, products_names[*out]) == 0) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "BERT_DIST_PRODUCTS is \"%s\", not own, own-float or, in a build with oneDNN, onednn",
                 wanted);
}

/* oneDNN's int8 sums saturate on AVX2, and it has no place for our rotation, so integer products are always our own. */
typedef struct {
  bd_widening_backend host;
  const bd_kernel *float_products, *integer_products;
} cpu_backend;

static const bd_kernel *products_for(const bd_backend *backend, const bd_call *call) {
  const cpu_backend *cpu = (const cpu_backend *)backend;
  return call->attributes.precision ? cpu->integer_products : cpu->float_products;
}
static bd_status prepare_product(bd_backend *backend, bd_call *call) {
  return products_for(backend, call)->prepare(backend, call);
}
static bd_status pack_product(bd_backend *backend, const bd_call *call, const void *weight) {
  return products_for(backend, call)->pack(backend, call, weight);
}
static bd_status run_product(bd_backend *backend, const bd_call *call) {
  return products_for(backend, call)->run(backend, call);
}

/* int16 keeps more of a weight than a 16-bit float would. */
static bd_dtype packs_from(const bd_call *call) {
  return call->attributes.precision == BD_INT16 ? BD_F32 : call->in[BD_WEIGHT].dtype;
}

static void close_backend(bd_backend *backend) { free(backend); }

bd_status bd_cpu_open(int threads, bd_backend **out) {
  level isa;
  products_kind kind;
  BD_CHECK(choose_level(&isa));
  BD_CHECK(choose_products(&isa, &kind));
  const bd_kernel *products = &isa.kernels->of[BD_OP_LINEAR];
#ifdef BD_ONEDNN
  if (kind == ONEDNN) products = &bd_onednn_linear;
#endif
  cpu_backend *cpu = malloc(sizeof *cpu);
  if (!cpu) return bd_fail(BD_ERR_MEMORY, "out of memory");
  cpu->float_products = products;
  cpu->integer_products = &isa.kernels->of[BD_OP_LINEAR];
  bd_backend *backend = &cpu->host.backend;
  *backend = (bd_backend){
      .name = "cpu",
      .device = &bd_host,
      .dtypes = 1U << BD_F32 | 1U << BD_F16 | 1U << BD_BF16,
      .has_integers = true,
      .prefers_int16 = kind == OWN,
      .default_dtype = isa.has_bf16 ? BD_BF16 : BD_F32,
      .packs_from = packs_from,
      .connect = bd_host_connect,
      .close = close_backend,
  };
  memcpy(backend->kernels, isa.kernels->of, sizeof backend->kernels);
  backend->kernels[BD_OP_LINEAR] =
      (bd_kernel){products->accepts, prepare_product, pack_product, run_product, products->release};
  /* The tiles multiply fp32, or pairs of bf16. */
  static const bd_op tiled[] = {BD_OP_ATTENTION, BD_OP_TOP_K, BD_OP_TERM_WEIGHTS, BD_OP_MATMUL};
  for (size_t i = 0; i < BD_COUNT(tiled); i++) bd_widen_kernel(&cpu->host, tiled[i], 1U << BD_F32 | 1U << BD_BF16);
  bd_widen_kernel(&cpu->host, BD_OP_LINEAR, 1U << BD_F32 | (kind != ONEDNN || isa.has_bf16) << BD_BF16);
  snprintf(backend->description, sizeof backend->description, "%d thread%s, %s, %s products", threads,
           threads == 1 ? "" : "s", isa.name, kind == ONEDNN ? "oneDNN" : products_names[kind]);
  omp_set_num_threads(threads);
  *out = backend;
  return BD_OK;
}
