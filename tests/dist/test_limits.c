#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "dist/limits.h"
#include "tests/unit.h"

TEST(the_tightest_limit_above_a_group_counts) {
  static const struct {
    const char *name, *files[5][2];
    bd_limits wanted;
  } cases[] = {
      {"none", {{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}, {INFINITY, INFINITY}},
      {"version 2",
       {{"proc/self/cgroup", "0::/job/step\n"},
        {"sys/fs/cgroup/job/step/memory.max", "max\n"},
        {"sys/fs/cgroup/job/memory.max", "4000\n"},
        {"sys/fs/cgroup/memory.max", "9000\n"},
        {"sys/fs/cgroup/job/step/cpu.max", "250000 100000\n"}},
       {4000, 2.5}},
      {"version 1 in a container",
       {{"proc/self/cgroup", "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n"},
        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "512\n"},
        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n"},
        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}},
       {512, 4}},
  };
  for (size_t i = 0; i < BD_COUNT(cases); i++) {
    bd_path path, folder;
    for (size_t f = 0; f < BD_COUNT(cases[i].files) && cases[i].files[f][0]; f++) {
      assert_ok(bd_path_printf(path, "%s/%s", cases[i].name, cases[i].files[f][0]));
      assert_ok(bd_path_printf(folder, "%.*s", (int)(bd_base_name(path) - path), path));
      assert_ok(bd_make_folders(folder));
      assert_ok(bd_file_replace(path, (bd_text){cases[i].files[f][1], strlen(cases[i].files[f][1])}));
    }
    const bd_limits got = bd_read_limits(cases[i].name);
    if (got.memory_bytes != cases[i].wanted.memory_bytes || got.cores != cases[i].wanted.cores)
      FAIL("%s: %g bytes and %g cores", cases[i].name, got.memory_bytes, got.cores);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_tightest_limit_above_a_group_counts)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
