#include "checkpoint/config.h"
#include "tests/unit.h"

TEST(pooling_goes_by_the_names_of_sentence_transformers) {
  static const char *const names[BD_POOLING_MODES] = {"cls",          "max",      "mean", "mean_sqrt_len_tokens",
                                                      "weightedmean", "lasttoken"};
  bd_pooling found;
  for (bd_pooling mode = 0; mode < BD_POOLING_MODES; mode++)
    if (!bd_pooling_by_name(names[mode], &found) || found != mode) FAIL("%s is not mode %d", names[mode], mode);
  assert_false(bd_pooling_by_name("median", &found));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(pooling_goes_by_the_names_of_sentence_transformers)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
