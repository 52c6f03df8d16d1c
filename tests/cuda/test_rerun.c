/* The library on two GPUs, with work queued. */
#include "tests/api/support.h"

enum { COUNT = 10, RUNS = 5 };

static bd_scope rectified_sum(bd_context *context) {
  const bd_scope s = new_graph(context);
  const bd_value summand = bd_input(s, "x", BD_F32, BD_SHAPE(COUNT), (bd_placement){.tensor = BD_P});
  bd_result(s, bd_activate(s, BD_RELU, summand));
  assert_ok(bd_graph_compile(s.graph, NULL));
  return s;
}

/* From the second run on, only one rank takes other arrays, so their addresses would not have the ranks agree. */
TEST(a_graph_is_replayed_on_other_arrays) {
  bd_context *context;
  assert_ok(bd_context_create(MPI_COMM_WORLD, &(bd_context_options){"cuda", .tp = 2}, &context));
  const bd_scope s = rectified_sum(context);
  bd_array *in[2], *out;
  for (int i = 0; i < 2; i++) assert_ok(bd_array_for_input(s.graph, 0, &in[i]));
  assert_ok(bd_array_for_result(s.graph, 0, &out));
  for (int run = 0; run < RUNS; run++) {
    bd_array *own = in[run * world_rank() % 2];
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = i - run;
    assert_ok(bd_array_write_local(own, BD_F32, values, COUNT));
    assert_ok(bd_graph_run(s.graph, &own, 1, &out, 1));
    assert_ok(bd_array_read(out, BD_F32, values, COUNT));
    for (int i = 0; i < COUNT; i++)
      if (values[i] != (i > run ? 2 * (i - run) : 0)) FAIL("run %d: element %d is %g", run, i, values[i]);
  }
  bd_array_destroy(in[0]), bd_array_destroy(in[1]), bd_array_destroy(out);
  bd_graph_destroy(s.graph);
  bd_context_destroy(context);
}

TEST(an_array_is_freed_behind_queued_work) {
  bd_context *context;
  assert_ok(bd_context_create(MPI_COMM_WORLD, &(bd_context_options){"cuda", .tp = 2}, &context));
  const bd_scope s = rectified_sum(context);
  bd_array *in, *out;
  assert_ok(bd_array_for_input(s.graph, 0, &in));
  assert_ok(bd_array_for_result(s.graph, 0, &out));
  float values[COUNT] = {3};
  assert_ok(bd_array_write_local(in, BD_F32, values, COUNT));
  assert_ok(bd_graph_run(s.graph, &in, 1, &out, 1));
  bd_array_destroy(in);
  assert_ok(bd_array_read(out, BD_F32, values, COUNT));
  assert_true(values[0] == 6);
  bd_array_destroy(out);
  bd_graph_destroy(s.graph);
  bd_context_destroy(context);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_array_is_freed_behind_queued_work),
                                     cmocka_unit_test(a_graph_is_replayed_on_other_arrays)};
  start_mpi();
  const int failed = cmocka_run_group_tests(tests, NULL, NULL);
  MPI_Finalize();
  return failed;
}
