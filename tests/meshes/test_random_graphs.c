/* On six ranks: random graphs on every mesh that they can form, against the unsharded reference. */
#include <math.h>
#include <stdlib.h>

#include "dist/world.h"
#include "placement/program.h"
#include "tests/meshes/random_graph.h"
#include "tests/unit.h"

static bd_group world;
static uint64_t seeds_per_mesh = 100;
static bool seen[BD_OP_COUNT];

typedef struct {
  bd_arena arena;
  bd_graph graph;
  bd_program program;
} trial;

static bd_status feed_and_run(trial *t, const bd_links *links) {
  bd_feed *feeds;
  bd_lane_work work = {0};
  BD_CHECK(BD_NEW(&t->arena, feeds, bd_value_count(&t->graph)));
  for (bd_value v = 1; v < bd_value_count(&t->graph); v++) {
    const bd_value_info *input = bd_info(&t->graph, v);
    if (input->role != BD_INPUT_VALUE) continue;
    const bd_tensor share = bd_local_tensor(input, &t->program.mesh, &work.sizes);
    float *data;
    BD_CHECK(BD_NEW(&t->arena, data, bd_elements(&share)));
    fill_share(input, &share, &t->program.mesh, data);
    feeds[work.feed_count++] = (bd_feed){v, data};
  }
  work.feeds = feeds;
  return bd_program_run(&t->program, links, &work, 1);
}

static bd_status run_graph(trial *t, uint64_t seed, const bd_mesh *mesh, bd_backend *backend, const bd_links *links) {
  random_graph(&t->graph, seed, mesh);
  BD_CHECK(bd_program_compile(&t->program, &t->graph, mesh, &(bd_sizes){0}, backend));
  BD_CHECK(bd_program_load(&t->program, (bd_weight_reader){0}));
  for (int i = 0; i < t->program.step_count; i++) seen[t->program.steps[i].node->op] = true;
  return feed_and_run(t, links);
}

static bd_status compare(const bd_program *split, const bd_program *whole) {
  for (int i = 0; split->mesh.stage == split->mesh.stages - 1 && i < whole->graph->result_count; i++) {
    const bd_tensor shape = bd_program_result(whole, i), split_shape = bd_program_result(split, i);
    const float *got = bd_program_result_data(split, i), *want = bd_program_result_data(whole, i);
    if (bd_elements(&shape) != bd_elements(&split_shape)) return bd_fail(BD_ERR_MODEL, "result %d is not whole", i);
    for (int64_t at = 0; at < bd_elements(&shape); at++)
      if (!(fabsf(got[at] - want[at]) <= 1e-4f * (1 + fabsf(want[at]))))
        return bd_fail(BD_ERR_MODEL, "result %d has %g at %d, not %g", i, got[at], (int)at, want[at]);
  }
  return BD_OK;
}

static bd_status check_bytes(const bd_program *program, uint64_t counted) {
  uint64_t planned = 0;
  for (int i = 0; i < program->step_count; i++)
    planned += bd_program_step_bytes(program, &program->steps[i], &program->bounds);
  return planned == counted ? BD_OK : bd_fail(BD_ERR_MODEL, "%d bytes were sent, not %d", (int)counted, (int)planned);
}

static bd_status try_seed(uint64_t seed, const bd_mesh *mesh, bd_backend *backend, const bd_links *links) {
  const bd_mesh alone = bd_mesh_of(1, 0, 1, 1);
  const uint64_t sent_before = bd_links_bytes_sent(links);
  trial trials[2] = {0};
  bd_backend *reference;
  bd_status status;
  BD_TRY(bd_reference_open(&reference));
  BD_TRY(run_graph(&trials[0], seed, &alone, reference, &(bd_links){0}));
  BD_TRY(run_graph(&trials[1], seed, mesh, seed % 2 ? backend : reference, links));
  BD_TRY(compare(&trials[1].program, &trials[0].program));
  BD_TRY(check_bytes(&trials[1].program, bd_links_bytes_sent(links) - sent_before));
done:
  for (trial *t = trials; t < trials + BD_COUNT(trials); t++) {
    bd_program_free(&t->program);
    bd_graph_free(&t->graph);
    bd_arena_free(&t->arena);
  }
  return status;
}

static bd_status try_mesh(const bd_group *ranks, int tp, int pp, bd_backend *backend) {
  const bd_mesh mesh = bd_mesh_of(ranks->size, ranks->rank, tp, pp);
  bd_links links;
  bd_status status = bd_links_open(&links, backend, ranks, &mesh, true);
  for (uint64_t i = 0; i < seeds_per_mesh && status == BD_OK; i++) {
    const uint64_t seed = 1000000 * (100 * ranks->size + 10 * pp + tp) + i;
    status = bd_agree(ranks, try_seed(seed, &mesh, backend, &links));
    if (status != BD_OK)
      bd_set_error("seed %d at %d ranks, pp %d, tp %d: %s", (int)seed, ranks->size, pp, tp, bd_error());
  }
  bd_links_close(&links);
  return status;
}

TEST(every_mesh_gives_the_unsharded_result) {
  bd_backend *backend;
  assert_ok(bd_cpu_open(1, &backend));
  for (int size = 1; size <= world.size; size++) {
    bd_group ranks = bd_group_split(&world, world.rank >= size);
    for (int tp = 1; tp <= size; tp++)
      for (int pp = 1; pp <= size; pp++)
        if (size % (tp * pp) == 0)
          assert_ok(bd_agree(&world, world.rank < size ? try_mesh(&ranks, tp, pp, backend) : BD_OK));
    bd_group_free(&ranks);
  }
  backend->close(backend);
  for (bd_op op = 0; op < BD_OP_COUNT; op++)
    if (bd_is_conversion(op)) assert_true(bd_sum(&world, seen[op]) > 0);
  assert_true(bd_sum(&world, seen[BD_OP_MOMENTS]) > 0);
}

int main(int argc, char **argv) {
  if (argc > 1) seeds_per_mesh = strtoul(argv[1], NULL, 10);
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_mesh_gives_the_unsharded_result)};
  const int failed = bd_world_start(&world) != BD_OK || cmocka_run_group_tests(tests, NULL, NULL);
  bd_world_end(failed);
  return failed;
}
