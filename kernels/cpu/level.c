/* The build compiles this file once for each table in levels.h, with that table's name as BD_LEVEL. */
#include "kernels/cpu/attention.h"
#include "kernels/cpu/levels.h"
#include "kernels/cpu/linear.h"
#include "kernels/cpu/rotary.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/term_weights.h"
#include "kernels/cpu/top_k.h"

const bd_cpu_kernels BD_LEVEL = {
    .rows = {.prepare = prepare_rows, .run = run_rows},
    .gate = {.run = run_gate},
    .rotary = {.run = run_rotary},
    .term_weights = {.accepts = accepts_product, .prepare = prepare_term_weights, .run = run_term_weights},
    .linear = {.accepts = accepts_product, .prepare = prepare_linear, .pack = pack_linear, .run = run_linear},
    .attention = {.accepts = accepts_attention, .prepare = prepare_attention, .run = run_attention},
    .top_k = {.accepts = accepts_product, .prepare = prepare_top_k, .run = run_top_k},
};
