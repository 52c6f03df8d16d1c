/* One table of small graphs that every back end runs. Each is compared with the same graph, unsharded and unfused,
 * on the reference back end. `doctor` runs the table, and the tests run `doctor`. */
#pragma once

#include "layers/families/families.h"

enum { BD_CASE_VOCABULARY = 1003, BD_CASE_LONGEST = 290, BD_CASE_MOST_TP = 5 };

typedef struct bd_kernel_case bd_kernel_case;
struct bd_kernel_case {
  const char *name;
  void (*build)(bd_scope s, const bd_kernel_case *c, const bd_batch_inputs *batch);
  const bd_family *family;         /* NULL for BERT */
  int hidden, heads, group, inner; /* `heads` counts key heads, which span `hidden` */
  bd_activation activation;
  int reach, k;
  float theta; /* of a layer with rotary positions */
  /* If not 0, its products are in fp8, also on the reference. This is its tolerance, which depends on how many operands
   * may round the other way. */
  float fp8_tolerance;
  bool has_bias, causal, long_rows;
  bool gpu_only;     /* the CPU has its kernels only fused */
  bool on_stand_ins; /* see bd_backend */
  bool needs_fusion; /* to be accurate in 16 bits, since its inner values must not be rounded */
};

extern const bd_kernel_case bd_kernel_cases[];
extern const size_t bd_kernel_case_count;

/* The weights of all cases, which every dtype holds exactly. A bd_weight_reader function. */
bd_status bd_case_weights(void *unused, const char *name, const bd_slice *slice, bd_dtype dtype, void *out);

/* Some of its tokens are masks. */
bd_status bd_case_batch(const bd_kernel_case *c, bd_batch *batch);
