#include "base/random.h"
#include "layers/families/families.h"
#include "placement/describe.h"
#include "placement/memory.h"
#include "placement/passes.h"
#include "placement/rules.h"
#include "tests/unit.h"

static const bd_config config = {.layers = 1,
                                 .hidden = 96,
                                 .heads = 6,
                                 .key_heads = 6,
                                 .head_size = 16,
                                 .inner = 384,
                                 .vocabulary = 1001,
                                 .positions = 64,
                                 .token_types = 2,
                                 .activation = BD_GELU,
                                 .tied_embeddings = true};
static const bd_sizes bounds = {.of = {[BD_TOKENS] = 64, [BD_SEQUENCES] = 4, [BD_MASKS] = 4}};

static int open_cpu(void **state) { return bd_cpu_open(1, (bd_backend **)state) != BD_OK; }

static int close_cpu(void **state) {
  ((bd_backend *)*state)->close(*state);
  return 0;
}

static void assert_steps(bd_graph *graph, bd_mesh mesh, const bd_backend *backend, const char *wanted) {
  assert_ok(bd_place(graph, &mesh));
  assert_ok(bd_fuse(graph, &mesh, &bounds, backend));
  assert_ok(bd_defer_norms(graph, &mesh, &bounds, backend));
  bd_buffer steps = {0};
  for (int i = 0; i < bd_node_count(graph); i++) {
    bd_buffer_printf(&steps, "%s", i ? "; " : "");
    bd_describe_node(&steps, &bd_nodes(graph)[i]);
  }
  assert_string_equal(steps.data, wanted);
  bd_buffer_free(&steps);
  bd_graph_free(graph);
}

static void build_masked_lm(bd_graph *graph, bd_dtype dtype) {
  const bd_scope root = bd_root_scope(graph, dtype);
  const bd_batch_inputs batch = bd_declare_batch(root, 64);
  const bd_architecture bert = bd_bert(&config);
  bd_result(root, bd_fill_masks(root, &bert, &batch, 5).tokens);
}

TEST(replicas_need_no_collective) {
  bd_graph graph = {0};
  build_masked_lm(&graph, BD_BF16);
  assert_steps(
      &graph, bd_mesh_of(4, 3, 1, 1), *state,
      "gather + add + layer-norm + cast; linear + bias + cast; attention; gather + cast; linear; "
      "gather + bias + add + layer-norm + cast; linear + bias + gelu + cast; linear; bias + add + layer-norm + cast; "
      "linear + bias + gelu; layer-norm + cast; linear + bias + top-k; merge-top-k");
}

TEST(a_split_layer_reduces_twice_and_adds_its_biases_afterwards) {
  bd_graph graph = {0};
  build_masked_lm(&graph, BD_F32);
  assert_steps(&graph, bd_mesh_of(8, 5, 4, 1), *state,
               "gather; all-reduce; gather + add + layer-norm; linear + bias; attention; gather; linear; all-reduce; "
               "gather + bias + add + layer-norm; linear + bias + gelu; linear; all-reduce; bias + add + layer-norm; "
               "linear + bias + gelu; layer-norm; linear + bias + top-k; all-gather; merge-top-k");
}

TEST(between_products_a_rank_keeps_its_share_of_the_tokens) {
  bd_graph graph = {.splits_tokens = true};
  const bd_scope root = bd_root_scope(&graph, BD_BF16);
  const bd_batch_inputs batch = bd_declare_batch(root, 64);
  const bd_architecture bert = bd_bert(&config);
  bd_result(root, bd_token_embeddings(root, &bert, &batch));
  assert_steps(
      &graph, bd_mesh_of(3, 1, 3, 1), *state,
      "gather; gather + cast; reduce-scatter; keep-share; gather; keep-share; add + layer-norm + cast; all-gather; "
      "linear + bias + cast; attention; linear + cast; reduce-scatter; bias + add + layer-norm + cast; all-gather; "
      "linear + bias + gelu + cast; linear + cast; reduce-scatter; bias + add + layer-norm; all-gather");
}

TEST(a_pre_norm_layer_takes_its_sum_and_norm_in_one_step) {
  bd_graph graph = {0};
  const bd_scope root = bd_root_scope(&graph, BD_BF16);
  const bd_batch_inputs batch = bd_declare_batch(root, 64);
  const bd_architecture megatron = bd_megatron_bert_family.architecture(&config);
  bd_result(root, bd_token_embeddings(root, &megatron, &batch));
  assert_steps(&graph, bd_mesh_of(1, 0, 1, 1), *state,
               "gather + add + layer-norm + cast; linear + bias + cast; attention; linear; bias + add + layer-norm + "
               "cast; linear + bias + gelu + cast; linear; bias + add + layer-norm");
}

static bd_value some_rows(bd_scope s) {
  return bd_gather(s, bd_matrix(s, "table", bd_fixed(10), bd_fixed(8), BD_B),
                   bd_batch_input(s, "ids", bd_per(BD_TOKENS, 0)));
}

TEST(a_value_with_another_reader_is_not_fused_away) {
  bd_graph graph = {0};
  const bd_scope s = bd_root_scope(&graph, BD_F32);
  const bd_value product = bd_dense(s, some_rows(s), bd_fixed(8), BD_B, true);
  bd_result(s, bd_add(s, product, bd_activate(s, BD_RELU, product)));
  assert_steps(&graph, bd_mesh_of(1, 0, 1, 1), *state, "gather; linear + bias; relu; add");
}

TEST(a_bias_after_an_activation_stays_after_it) {
  bd_graph graph = {0};
  const bd_scope s = bd_root_scope(&graph, BD_F32);
  const bd_value x = bd_linear(s, some_rows(s), bd_matrix(s, "weight", bd_fixed(8), bd_fixed(8), BD_B));
  bd_result(s, bd_bias(s, bd_activate(s, BD_RELU, x), bd_vector(s, "bias", bd_fixed(8), BD_B)));
  assert_steps(&graph, bd_mesh_of(1, 0, 1, 1), *state, "gather; linear + relu; bias");
}

static bool takes_any(const bd_call *call) { return bd_has_fused_epilogue(call); }
static bool takes_no_gelu(const bd_call *call) { return call->attributes.activation != BD_GELU; }

TEST(a_norm_is_deferred_only_if_every_reader_can_apply_it) {
#define START "gather + add + layer-norm; linear + bias; attention; "
  static const struct {
    bool (*defers_norm)(const bd_call *call);
    int tp;
    const char *steps;
  } cases[] = {
      {takes_any, 1, START "linear + bias + add + layer-norm; linear + bias + gelu; linear + bias + add; layer-norm"},
      {takes_no_gelu, 1,
       START "linear + bias + add; layer-norm; linear + bias + gelu; linear + bias + add; layer-norm"},
      {takes_any, 2,
       "gather; all-reduce; " START "linear; all-reduce; bias + add + layer-norm; linear + bias + gelu; linear; "
       "all-reduce; bias + add + layer-norm"},
  };
#undef START
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    bd_backend backend = *(bd_backend *)*state;
    backend.defers_norm = cases[i].defers_norm;
    bd_graph graph = {0};
    const bd_scope root = bd_root_scope(&graph, BD_F32);
    const bd_batch_inputs batch = bd_declare_batch(root, 64);
    const bd_architecture bert = bd_bert(&config);
    bd_result(root, bd_token_embeddings(root, &bert, &batch));
    assert_steps(&graph, bd_mesh_of(cases[i].tp, 0, cases[i].tp, 1), &backend, cases[i].steps);
  }
}

TEST(readers_of_a_partial_value_share_one_reduce) {
  bd_graph graph = {0};
  const bd_scope s = bd_root_scope(&graph, BD_F32);
  const bd_value partial =
      bd_gather(s, bd_vocabulary_table(s, &config, "words"), bd_batch_input(s, "ids", bd_per(BD_TOKENS, 0)));
  bd_result(s, bd_add(s, partial, bd_activate(s, BD_TANH, partial)));
  bd_result(s, partial);
  assert_steps(&graph, bd_mesh_of(2, 0, 2, 1), *state, "gather; all-reduce; tanh; add");
}

TEST(each_result_has_its_own_placement) {
  static const bd_operation sums = {"sums", .rules = {{{[BD_X] = "rc"}, {"cr", "r", "c"}}}};
  static const bd_signature wanted[] = {
      {{[BD_X] = BD_B}, {BD_B, BD_B, BD_B}},
      {{[BD_X] = BD_S0}, {BD_S1, BD_S0, BD_P}},
      {{[BD_X] = BD_S1}, {BD_S0, BD_P, BD_S0}},
  };
  const bd_dim rows = bd_fixed(4), columns = bd_fixed(6);
  const bd_mesh mesh = bd_mesh_of(2, 0, 2, 1);
  bd_graph graph = {0};
  const bd_node node = {.in[BD_X] = bd_add_value(&graph, (bd_value_info){.dims = 2, .shape = {rows, columns}}),
                        .out = {bd_add_value(&graph, (bd_value_info){.dims = 2, .shape = {columns, rows}}),
                                bd_add_value(&graph, (bd_value_info){.dims = 1, .shape = {rows}}),
                                bd_add_value(&graph, (bd_value_info){.dims = 1, .shape = {columns}})}};
  bd_signature got[BD_MOST_SIGNATURES];
  assert_int_equal(bd_signatures(&graph, &node, &sums, &mesh, BD_TENSOR_AXIS, got), BD_COUNT(wanted));
  assert_memory_equal(got, wanted, sizeof wanted);
  bd_graph_free(&graph);
}

TEST(records_agree_with_the_back_ends) {
  const bd_backend *cpu = *state;
  bd_backend *reference;
  assert_ok(bd_reference_open(&reference));
  for (bd_op op = 0; op < BD_OP_COUNT; op++) {
    const char *name = bd_op_name(op);
    if (bd_has_kernel(op) != (reference->kernels[op].run != NULL)) FAIL("%s: the reference disagrees", name);
    if (bd_has_kernel(op) != (cpu->kernels[op].run != NULL)) FAIL("%s: the CPU disagrees", name);
    if (bd_is_collective(op) != (bd_operations[op].cost == BD_COSTS_TRANSFER)) FAIL("%s: wrong cost class", name);
    for (bd_op other = 0; other < op; other++) assert_string_not_equal(name, bd_op_name(other));
  }
}

TEST(mistakes_are_named) {
  const bd_mesh two = bd_mesh_of(2, 0, 2, 1), seven = bd_mesh_of(7, 0, 7, 1), replicas = bd_mesh_of(2, 0, 1, 1);
  bd_graph graph = {0};
  const bd_scope s = bd_root_scope(&graph, BD_F32);
  bd_result(s, bd_normalize(s, bd_linear(s, some_rows(s), bd_matrix(s, "w", bd_fixed(4), bd_fixed(9), BD_B))));
  assert_fails(bd_place(&graph, &two), "linear cannot combine gather fp32 [tokens, 8] and w fp32 [4, 9]");
  bd_graph_free(&graph);

  bd_result(s, bd_convert_placement(s, some_rows(s), BD_B, BD_B));
  assert_fails(bd_place(&graph, &replicas), "gather cannot go from S0 to B along the data axis");
  bd_graph_free(&graph);

  bd_result(s, some_rows(bd_on_stage(s, 1)));
  assert_fails(bd_place(&graph, &two), "gather is on stage 1, but the mesh has 1");
  bd_graph_free(&graph);

  build_masked_lm(&graph, BD_F32);
  assert_fails(bd_place(&graph, &seven), "has 6 parts, too few for 7 ranks");
  bd_graph_free(&graph);
}

TEST(live_buffers_never_overlap) {
  for (uint64_t seed = 0; seed < 200; seed++) {
    bd_lifetime buffers[30];
    size_t total;
    for (size_t i = 0; i < BD_COUNT(buffers); i++) {
      const int first = bd_random_bits(seed, 3 * i) % 40;
      buffers[i] =
          (bd_lifetime){bd_random_bits(seed, 3 * i + 1) % 3000, first, first + bd_random_bits(seed, 3 * i + 2) % 6, 0};
    }
    assert_ok(bd_assign_offsets(buffers, BD_COUNT(buffers), &total));
    for (const bd_lifetime *a = buffers; a < buffers + BD_COUNT(buffers); a++) {
      assert_true(a->offset % BD_BUFFER_ALIGNMENT == 0 && a->offset + a->bytes <= total);
      for (const bd_lifetime *b = buffers; b < a; b++)
        if (a->first_step <= b->last_step && b->first_step <= a->last_step && a->bytes && b->bytes &&
            a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes)
          FAIL("seed %d: buffers %d and %d overlap", (int)seed, (int)(a - buffers), (int)(b - buffers));
    }
  }
}

TEST(activation_memory_does_not_grow_with_depth) {
  size_t bytes[2];
  const bd_mesh mesh = bd_mesh_of(2, 0, 2, 1);
  for (int i = 0; i < 2; i++) {
    bd_config deep = config;
    deep.layers = i ? 24 : 2;
    bd_graph graph = {0};
    bd_program program;
    const bd_scope root = bd_root_scope(&graph, BD_BF16);
    const bd_batch_inputs batch = bd_declare_batch(root, 64);
    const bd_architecture bert = bd_bert(&deep);
    bd_result(root, bd_token_embeddings(root, &bert, &batch));
    assert_ok(bd_program_compile(&program, &graph, &mesh, &bounds, *state));
    bytes[i] = program.activation_bytes;
    bd_program_free(&program);
    bd_graph_free(&graph);
  }
  assert_in_range(bytes[1], bytes[0], bytes[0] * 5 / 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(replicas_need_no_collective),
      cmocka_unit_test(a_split_layer_reduces_twice_and_adds_its_biases_afterwards),
      cmocka_unit_test(between_products_a_rank_keeps_its_share_of_the_tokens),
      cmocka_unit_test(a_pre_norm_layer_takes_its_sum_and_norm_in_one_step),
      cmocka_unit_test(a_value_with_another_reader_is_not_fused_away),
      cmocka_unit_test(a_bias_after_an_activation_stays_after_it),
      cmocka_unit_test(a_norm_is_deferred_only_if_every_reader_can_apply_it),
      cmocka_unit_test(readers_of_a_partial_value_share_one_reduce),
      cmocka_unit_test(each_result_has_its_own_placement),
      cmocka_unit_test(records_agree_with_the_back_ends),
      cmocka_unit_test(mistakes_are_named),
      cmocka_unit_test(live_buffers_never_overlap),
      cmocka_unit_test(activation_memory_does_not_grow_with_depth),
  };
  return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
