/* The library is called by programs that use OpenMP themselves. */
#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "tests/api/support.h"

enum { TEXTS = 2, MOST_WIDTH = 1024 };

static bd_status embed(bd_embedder *embedder, float *vectors) {
  const char *const texts[TEXTS] = {"The train to the coast leaves at half past seven, and the next one at nine.",
                                    "tea"};
  return bd_embed(embedder, texts, TEXTS, vectors);
}

static void assert_near(const char *what, const float *got, const float *want) {
  for (int i = 0; i < TEXTS * MOST_WIDTH; i++)
    if (!(fabsf(got[i] - want[i]) <= 1e-4f)) FAIL("%s: value %d is %g, not %g", what, i, got[i], want[i]);
}

static void check_products(const char *products) {
  setenv("BERT_DIST_PRODUCTS", products, 1);
  bd_context *context;
  bd_embedder *embedder;
  if (bd_context_create(MPI_COMM_WORLD, &(bd_context_options){.device = "cpu", .threads = 4}, &context)) {
    assert_non_null(strstr(bd_error(), "in a build with oneDNN"));
    skip();
  }
  assert_ok(bd_embedder_open(context, "random:mini", &(bd_embedder_options){.dtype = "fp32"}, &embedder));
  static float want[TEXTS * MOST_WIDTH], got[TEXTS * MOST_WIDTH];
  assert_ok(embed(embedder, want));

  omp_set_dynamic(1);
  assert_ok(embed(embedder, got));
  assert_true(omp_get_dynamic());
  omp_set_dynamic(0);
  assert_near("with dynamic teams", got, want);

  bd_status status = BD_ERR_USAGE;
#pragma omp parallel num_threads(2)
#pragma omp master
  status = embed(embedder, got);
  assert_ok(status);
  assert_near("within the caller's team", got, want);

  bd_embedder_destroy(embedder);
  bd_context_destroy(context);
}

TEST(own_products_suit_any_team) { check_products("own"); }
TEST(onednn_suits_any_team) { check_products("onednn"); }

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(own_products_suit_any_team),
                                     cmocka_unit_test(onednn_suits_any_team)};
  start_mpi();
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  MPI_Finalize();
  return failures;
}
